#pragma once

#include "keel/base/host_buffer.h"
#include "plan/shard.h"

namespace keel::exec {

/// The canonical bytes of a window, from those of the whole tensor, which it evicts if it has to copy.
Result<HostBuffer> cut_window(const HostBuffer& whole, const TensorType& type, plan::Window window);

}  // namespace keel::exec
