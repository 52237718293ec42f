#pragma once

#include "keel/device/backend.h"

namespace keel::zdnn {

/// Matrix products on the accelerator of IBM Z, through libzdnn.
class Driver final : public backend::Driver {
 public:
  explicit Driver(const char* library = "libzdnn.so.0") : library_(library) {}

  std::string_view name() const override { return "zdnn"; }
  Result<std::vector<DeviceInfo>> list() const override;
  /// It rounds more than the CPU does, so it is used only when named.
  bool may_have_automatic_devices() const override { return false; }
  Result<std::unique_ptr<backend::Device>> open(const DeviceSpec& spec) const override;

 private:
  const char* library_;
};

}  // namespace keel::zdnn
