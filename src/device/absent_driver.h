#pragma once

#include "keel/device/backend.h"

namespace keel::backend {

/// Stands in for a driver that was left out of the build, and says why.
class AbsentDriver final : public Driver {
 public:
  AbsentDriver(std::string_view name, std::string_view reason) : name_(name), reason_(reason) {}

  std::string_view name() const override { return name_; }
  bool may_have_automatic_devices() const override { return false; }
  Result<std::vector<DeviceInfo>> list() const override { return Status(StatusCode::kUnsupported, reason_); }
  Result<std::unique_ptr<Device>> open(const DeviceSpec& /*spec*/) const override { return list().status(); }

 private:
  std::string_view name_;
  std::string_view reason_;
};

}  // namespace keel::backend
