#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/device_list.h"
#include "engine/layer_split.h"
#include "exec/executor.h"
#include "keel/base/progress.h"
#include "models/model.h"
#include "plan/budget.h"

namespace keel::engine {

/// A way to run some graphs, and whether there is room for it.
struct Proposal {
  LayerSplit split;
  plan::Plan plan;
  std::uint64_t host_bytes = 0;           ///< Staging, inputs and logits, outside every device.
  std::vector<plan::Shortage> shortages;  ///< Weights that are loaded already need no more room.

  bool fits() const { return shortages.empty(); }
};

/// A model's devices and its weights on them: all that the engine knows about devices.
class Placement {
 public:
  static Result<Placement> create(DeviceList list, const ModelOptions& options);

  const DeviceList& list() const { return list_; }

  /// Moves no weights. Once they are loaded, the layers stay where they are. `pass_bytes` is the host
  /// memory that the caller needs for each pass under way.
  Result<Proposal> propose(std::span<const Graph> graphs, std::uint64_t pass_bytes);

  /// Loads the weights unless they are loaded, and compiles the plan over a fresh state.
  Result<exec::Executor> instantiate(const models::Model& model, const Proposal& proposal,
                                     const ProgressCallback& progress);

 private:
  Placement(DeviceList list, LayerSplitter splitter)
      : list_(std::move(list)), splitter_(std::move(splitter)) {}

  bool is_loaded(const plan::Resident& weight) const;
  /// Among the devices in `counted`.
  std::vector<plan::Shortage> shortages(const Proposal& proposal, std::span<const std::size_t> counted) const;
  Status load_weights(const models::Model& model, const plan::Plan& plan,
                      const ProgressCallback& on_progress);
  void announce(const LayerSplit& split) const;

  DeviceList list_;
  LayerSplitter splitter_;
  std::optional<LayerSplit> loaded_split_;
  exec::TensorStore weights_;
};

}  // namespace keel::engine
