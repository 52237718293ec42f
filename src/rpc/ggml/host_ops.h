#pragma once

#include "rpc/ggml/description.h"

// A few ops have no counterpart in Keel's graphs. Models use them on small tensors, mostly to compute
// indices, so they are plain loops over the client's memory, which run between two programs.

namespace keel::worker::ggml {

bool runs_on_host(const Step& step);
Status run_on_host(const Step& step, Memory& memory);

}  // namespace keel::worker::ggml
