#pragma once

#include <functional>
#include <map>
#include <string>

#include "keel/device/device.h"
#include "keel/graph/graph.h"

namespace keel::exec {

/// Weights or state on one device, by parameter name. Copies share the tensors.
using TensorStore = std::map<std::string, Tensor, std::less<>>;

/// Gives the canonical bytes of a weight. Called once per weight, in the graph's order, and the
/// buffer is dropped before the next call unless the device keeps it.
using WeightSource = std::function<Result<HostBuffer>(const Node& weight)>;

/// Allocates every weight of the graph, laid out for the graph's uses.
Result<TensorStore> load_weights(const Graph& graph, const Device& device, const WeightSource& source);

/// Allocates every state of the graph, zeroed.
Result<TensorStore> allocate_state(const Graph& graph, const Device& device);

}  // namespace keel::exec
