#pragma once

#include "rpc/ggml/dialect.h"
#include "rpc/worker/worker.h"

namespace keel::worker::ggml {

/// A worker that takes the place of ggml's rpc-server. `cpu` runs what a served device declines. Fails if a
/// device does not open, or if the address is not loopback and the options are not `insecure`.
Result<std::unique_ptr<Worker>> create_worker(const Address& address, const Options& options,
                                              const Dialect& dialect, const DeviceOpener& cpu);

}  // namespace keel::worker::ggml
