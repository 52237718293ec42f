#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "plan/plan.h"

namespace keel::plan {

/// The nodes from `first` up to the next stage's first, and the device that should run them.
struct Stage {
  Value first;
  std::size_t device = 0;
};

/// For each node, whether the device runs it together with the views and parameters that it reads.
std::vector<bool> usable_nodes(const Graph& graph, const Support& support);

/// Groups the computations that must share a device: the results of one op, and all ops on one state.
std::vector<std::vector<Value>> inseparable_groups(const Graph& graph);

/// The devices that are tried for an op, in order: the preferred one, the listed ones after it, those
/// before it, and then the rest.
std::vector<std::size_t> fallback_order(std::size_t preferred, std::size_t listed, std::size_t count);

/// The device of the stage that holds the value. The stages are in order, and none means device 0.
std::size_t preferred_device(std::span<const Stage> stages, Value value);

}  // namespace keel::plan
