#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "keel/base/host_buffer.h"
#include "keel/tensor/tensor_type.h"
#include "os/address.h"
#include "rpc/worker/options.h"

// The way into a worker. That of Keel's own protocol lives in the module that needs gRPC.

namespace keel::worker {

/// Destroying it disconnects the clients, and waits for what their devices are doing.
class Worker {
 public:
  virtual ~Worker() = default;

  /// Puts a weight into the cache, which the options must have asked for.
  virtual Status preload(const TensorType& type, const HostBuffer& bytes) = 0;
  /// Serves from now on, on threads of its own. Returns the address with the port that it got.
  virtual Result<Address> listen() = 0;
};

struct Module {
  /// Fails if a device does not open, or if the address needs more protection than the options give.
  Result<std::unique_ptr<Worker>> (*create)(const Address& address, const Options& options);
  /// Random, and fit for a file or a variable.
  Result<std::string> (*make_secret)();
};

}  // namespace keel::worker

extern "C" const keel::worker::Module* keel_worker_module();
