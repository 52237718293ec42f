#pragma once

#include <string>

#include "rpc/wire/worker.pb.h"
#include "rpc/worker/shared_devices.h"

namespace keel::worker {

class ServedDevices : public SharedDevices {
 public:
  /// `instance` sets this worker's memory pools apart from those of others.
  ServedDevices(const Options& options, std::string instance)
      : SharedDevices(options.devices), quota_(options.quota), instance_(std::move(instance)) {}

  /// As a client that arrives now finds it.
  void describe(const Device& device, rpc::Device& out) const;

 private:
  std::uint64_t quota_;
  std::string instance_;
};

}  // namespace keel::worker
