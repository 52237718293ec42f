#pragma once

#include <optional>
#include <vector>

#include "placement/layer_split.h"
#include "plan/assign.h"
#include "tokenizer/pattern.h"

namespace keel::engine {

/// The weights that do not go where their layer does.
class Overrides {
 public:
  /// For each node that is such a weight, its device.
  using Pins = std::vector<std::optional<std::size_t>>;

  /// Fails if a pattern is malformed, or names a device that is not in the list.
  static Result<Overrides> create(const DeviceList& list, const ModelOptions& options);
  /// Those that the patterns match.
  Result<Pins> find(const Graph& graph) const;

 private:
  std::vector<std::pair<text::Pattern, std::size_t>> rules_;
};

/// Where a device of this driver and index is in the list.
std::optional<std::size_t> find_device(const DeviceList& list, const DeviceSpec& wanted);

bool has_experts(const Graph& graph);
/// Adds the experts of the first `count` of the layers.
Overrides::Pins with_experts_on(std::size_t device, std::size_t count, const Graph& graph,
                                std::span<const Value> layers, Overrides::Pins pins);

/// Each op is on its layer's device, unless it reads a pinned weight. What follows a pinned product of
/// experts stays with it until their rows are summed, so that only one row for each token travels.
std::vector<plan::Stage> make_stages(const Graph& graph, std::span<const Value> layers,
                                     std::span<const std::size_t> split, const Overrides::Pins& pins);

}  // namespace keel::engine
