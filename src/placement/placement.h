#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "exec/executor.h"
#include "keel/base/progress.h"
#include "models/model.h"
#include "placement/device_list.h"
#include "placement/layer_split.h"
#include "placement/on_demand.h"
#include "placement/overrides.h"
#include "plan/budget.h"
#include "plan/planner.h"
#include "plan/team_plan.h"

namespace keel::engine {

/// A way to run some graphs, and whether there is room for it.
struct Proposal {
  LayerSplit split;
  std::size_t cpu_expert_layers = 0;
  plan::Plan plan;             ///< For a tensor split, the team's total.
  std::vector<double> shares;  ///< For a tensor split: of each listed device, or each rank of the job.
  std::vector<plan::RankPlan> ranks;
  std::uint64_t host_bytes = 0;           ///< Staging, inputs and logits, outside every device.
  std::vector<plan::Shortage> shortages;  ///< Weights that are loaded already need no more room.

  bool fits() const { return shortages.empty(); }

  /// The experts that stream: their size in the file, and that of their caches.
  struct Streamed {
    std::uint64_t bytes = 0;
    std::uint64_t cached_bytes = 0;
  };
  Streamed streamed() const;
};

/// A model's devices and its weights on them: all that the engine knows about devices.
class Placement {
 public:
  static Result<Placement> create(DeviceList list, const ModelOptions& options);

  const DeviceList& list() const { return list_; }

  /// Moves no weights. Once they are loaded, they stay where they are. `layers` are the graphs'
  /// `ForwardPass::layer_starts`, and `pass_bytes` is the host memory that the caller needs for each pass
  /// under way.
  Result<Proposal> propose(std::span<const Graph> graphs, std::span<const Value> layers,
                           std::uint64_t pass_bytes);

  /// Whether it is still open to let experts stream.
  bool may_stream() const;
  /// For the proposals from now on. Requires `may_stream()`.
  void set_streaming(std::optional<ExpertStreaming> streaming) { streaming_ = streaming; }

  struct Instance {
    exec::TensorStore state;
    std::unique_ptr<exec::Runner> runner;
  };
  /// Loads the weights unless they are loaded, and compiles the plan over a fresh state.
  Result<Instance> instantiate(const models::Model& model, const Proposal& proposal,
                               const ProgressCallback& progress);

  /// Takes a weight that another placement has loaded, in place of loading it. Does nothing unless that one
  /// has it on its device number `from`, which must be this one's first.
  void borrow(const Placement& owner, std::size_t from, const std::string& name);

  /// Whether the weights are loaded, and where they went depended on the context that loaded them.
  bool has_chosen_split() const {
    return loaded_split_ && (streaming_ || (splitter_.fills() && list_.listed > 1));
  }
  const ModelOptions& options() const { return options_; }
  /// Lets go of the weights on a device. The layers stay assigned to it.
  void unload(std::size_t device);
  /// Of a device that holds no weights.
  void replace(std::size_t device, Device opened) { list_.devices[device] = std::move(opened); }
  /// A fresh placement on the other devices. With `keep_shares` they divide the layers in the same ratio.
  Result<Placement> without(std::span<const std::size_t> lost, bool keep_shares) const;

 private:
  Placement(DeviceList list, ModelOptions options) : list_(std::move(list)), options_(std::move(options)) {}

  bool is_loaded(const plan::Resident& weight) const;
  /// Among the devices in `counted`.
  std::vector<plan::Shortage> shortages(const Proposal& proposal, std::span<const std::size_t> counted) const;
  bool splits_tensors() const {
    return options_.split == SplitMode::kTensor && (list_.listed > 1 || list_.job);
  }
  Result<Proposal> propose_layers(std::span<const Graph> graphs, std::span<const Value> layers,
                                  std::uint64_t pass_bytes);
  /// Chooses how many layers keep their experts on the CPU.
  Result<Proposal> fit_experts(const Graph& graph,
                               const std::function<Result<Proposal>(std::size_t)>& attempt);
  /// Returns the proposal with a plan::Borrowing, if one is of use. It may not fit.
  Result<std::optional<Proposal>> try_borrowing(plan::Planner& planner, const Graph& graph,
                                                std::span<const Value> layers, Overrides::Pins pins,
                                                Proposal proposal) const;
  Result<Proposal> try_layers(plan::Planner& planner, const Graph& graph, std::span<const Value> layers,
                              const Overrides::Pins& pins, std::size_t cpu_expert_layers,
                              std::uint64_t pass_bytes);
  Result<Proposal> propose_tensors(std::span<const Graph> graphs, std::uint64_t pass_bytes);
  Result<Proposal> try_shares(std::span<const Graph> graphs, std::uint64_t pass_bytes,
                              std::vector<double> shares) const;
  std::vector<plan::Footprint> unmet_needs(const plan::Plan& plan) const;
  Status load_weights(const models::Model& model, const Proposal& proposal,
                      const ProgressCallback& on_progress);
  void announce(const Proposal& proposal) const;

  DeviceList list_;
  ModelOptions options_;
  LayerSplitter splitter_;
  Overrides overrides_;
  std::optional<ExpertStreaming> streaming_;
  std::optional<LayerSplit> loaded_split_;
  std::size_t loaded_expert_layers_ = 0;
  std::vector<double> loaded_shares_;
  exec::TensorStore weights_;
};

}  // namespace keel::engine
