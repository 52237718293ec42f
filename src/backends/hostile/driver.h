#pragma once

#include "keel/device/backend.h"

namespace keel::hostile {

/// A seeded test device that does everything the contract allows. Its options are in settings.h.
class Driver final : public backend::Driver {
 public:
  /// `inner` does the arithmetic. It must take `threads=1`, and outlive this driver.
  explicit Driver(const backend::Driver& inner) : inner_(inner) {}

  std::string_view name() const override { return "hostile"; }
  bool may_have_automatic_devices() const override { return false; }
  Result<std::vector<DeviceInfo>> list() const override;
  Result<std::unique_ptr<backend::Device>> open(const DeviceSpec& spec) const override;

 private:
  const backend::Driver& inner_;
};

}  // namespace keel::hostile
