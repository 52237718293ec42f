#pragma once

#include <span>
#include <vector>

#include "keel/base/status.h"
#include "keel/graph/graph.h"

namespace keel {

/// Part of a graph, as a graph of its own. It has all of the whole's extents, under the same ids.
struct Subgraph {
  Graph graph;
  /// For each node, the value of the whole that it stands for. A parameter's origin owns its memory.
  std::vector<Value> origins;

  Value origin(Value value) const { return origins[static_cast<std::size_t>(value.id)]; }
};

/// Copies some computations, in the whole's order, with the views and parameters that they use. A value
/// that is computed elsewhere becomes an input, and a state that is updated elsewhere is just the state.
///
/// `outputs` are distinct, among `computations`, and not states. Time follows the size of the part.
Result<Subgraph> extract_subgraph(const Graph& whole, std::span<const Value> computations,
                                  std::span<const Value> outputs);

}  // namespace keel
