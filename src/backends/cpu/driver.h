#pragma once

#include <span>

#include "keel/device/backend.h"
#include "kernels/cpu/isa.h"

namespace keel::cpu {

/// The host's processor. Options: `threads=N`, and `isa=NAME` to force an instruction set.
class Driver final : public backend::Driver {
 public:
  explicit Driver(std::span<const kernels::Isa> instruction_sets) : instruction_sets_(instruction_sets) {}

  std::string_view name() const override { return "cpu"; }
  Result<std::vector<DeviceInfo>> list() const override;
  Result<std::unique_ptr<backend::Device>> open(const DeviceSpec& spec) const override;

 private:
  std::string available_names() const;
  Result<const kernels::Isa*> choose_isa(const std::string* name) const;
  DeviceInfo describe(const kernels::Isa& isa, int threads) const;

  std::span<const kernels::Isa> instruction_sets_;
};

/// With the instruction sets of this build.
const backend::Driver& driver();

}  // namespace keel::cpu
