#pragma once

#include "keel/device/backend.h"

namespace keel::cuda {

/// NVIDIA's cards from Turing on, under their CUDA numbers. docs/cuda.md lists the options.
class Driver final : public backend::Driver {
 public:
  /// A card is automatic only if it agrees with `judge`, which must take `threads=1` and outlive this driver.
  explicit Driver(const backend::Driver& judge) : judge_(judge) {}

  std::string_view name() const override { return "cuda"; }
  bool may_have_automatic_devices() const override;
  Result<std::vector<DeviceInfo>> list() const override;
  Result<std::unique_ptr<backend::Device>> open(const DeviceSpec& spec) const override;

 private:
  const backend::Driver& judge_;
};

}  // namespace keel::cuda
