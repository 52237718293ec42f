#pragma once

#include "keel/device/backend.h"

namespace keel::cuda {

/// NVIDIA's cards from Turing on, under their CUDA numbers. docs/cuda.md lists the options.
class Driver final : public backend::Driver {
 public:
  std::string_view name() const override { return "cuda"; }
  bool may_have_automatic_devices() const override;
  Result<std::vector<DeviceInfo>> list() const override;
  Result<std::unique_ptr<backend::Device>> open(const DeviceSpec& spec) const override;
};

}  // namespace keel::cuda
