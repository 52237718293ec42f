#pragma once

#include "backends/cuda/context.h"
#include "device/link.h"

namespace keel::cuda {

/// See `comm::LinkingDevice::open_channel`. Null unless the sender may write to the receiver's memory.
Result<std::shared_ptr<backend::Link>> open_peer_channel(const std::shared_ptr<Context>& sender,
                                                         const std::shared_ptr<Context>& receiver,
                                                         std::size_t bytes);

}  // namespace keel::cuda
