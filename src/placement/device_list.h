#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "comm/job.h"
#include "keel/device/device.h"
#include "keel/engine/model.h"

namespace keel::engine {

/// The open devices of a model. One of them is a CPU.
struct DeviceList {
  /// Opens those that the options name, or else the automatic ones and a CPU.
  static Result<DeviceList> open(const ModelOptions& options);
  /// Takes devices that are open already, in place of those that the options name.
  static Result<DeviceList> adopt(std::vector<Device> devices, const ModelOptions& options);

  bool is_cpu(std::size_t device) const { return devices[device].info().name == "cpu"; }
  std::size_t first_cpu() const {
    std::size_t device = 0;
    while (!is_cpu(device)) ++device;
    return device;
  }
  /// The device's name, numbered if another has the same.
  std::string label(std::size_t device) const;

  std::vector<Device> devices;
  /// How many may be given layers. Any other is a CPU that only takes declined ops.
  std::size_t listed = 0;
  /// Each opens the device at its position again. The list may be shorter, and an entry empty.
  std::vector<std::function<Result<Device>()>> openers;
  std::shared_ptr<comm::Job>
      job;  ///< If other processes have the rest of the model. One device is then listed.
};

}  // namespace keel::engine
