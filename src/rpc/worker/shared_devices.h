#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "base/errors.h"
#include "rpc/worker/options.h"

namespace keel::worker {

/// Clients share a device while any of them uses it, and with it its threads and its budget. Then it is
/// closed, so that the next client gets a true reading of the free memory.
class SharedDevices {
 public:
  explicit SharedDevices(std::vector<DeviceOpener> openers)
      : openers_(std::move(openers)), open_(openers_.size()) {}

  std::size_t size() const { return openers_.size(); }

  Result<std::shared_ptr<const Device>> share(std::size_t position) {
    if (position >= size())
      return error(StatusCode::kNotFound, "the worker has {} devices, and no number {}", size(), position);
    const std::lock_guard lock(mutex_);
    std::shared_ptr<const Device> device = open_[position].lock();
    if (device && device->ping().ok()) return device;
    KEEL_ASSIGN(Device opened, openers_[position]());
    device = std::make_shared<const Device>(std::move(opened));
    open_[position] = device;
    return device;
  }

 private:
  std::vector<DeviceOpener> openers_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<const Device>> open_;
};

}  // namespace keel::worker
