#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "exec/executor.h"
#include "exec/tensor_store.h"
#include "keel/base/progress.h"
#include "keel/engine/model.h"
#include "models/model.h"
#include "plan/plan.h"

namespace keel::engine {

/// What a set of graphs still needs, against what is free.
struct Budget {
  std::string device;
  plan::Footprint needed;  ///< Without weights that are already loaded.
  std::uint64_t free = 0;

  bool fits() const { return needed.total() <= free; }
};

/// A model's devices and its weights on them: all that the engine knows about devices.
class Placement {
 public:
  static Result<Placement> open(const ModelOptions& options);

  std::vector<DeviceInfo> devices() const { return {device_.info()}; }

  /// Allocates nothing on the devices.
  Result<Budget> budget(std::span<const Graph> graphs) const;

  /// Loads the weights unless they are loaded, and compiles the graphs over a fresh state.
  Result<exec::Executor> instantiate(const models::Model& model, std::span<const Graph> graphs,
                                     const ProgressCallback& progress);

 private:
  explicit Placement(Device device) : device_(std::move(device)) {}

  Device device_;
  std::optional<exec::TensorStore> weights_;
};

}  // namespace keel::engine
