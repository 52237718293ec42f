#pragma once

#include <span>
#include <vector>

#include "keel/base/status.h"
#include "keel/graph/graph.h"

namespace keel {

/// Part of a graph, as a graph of its own. It has all extents of the whole graph, under the same ids.
struct Subgraph {
  Graph graph;
  /// For each node, the value of the whole graph that it stands for. The origin of a parameter is never a
  /// view.
  std::vector<Value> origins;

  Value origin(Value value) const { return origins[static_cast<std::size_t>(value.id)]; }
};

/// Copies some computations in their order, with the views and parameters that they use. An op always comes
/// with all of its results. A value that is computed outside the part becomes an input, and a version of a
/// state that is written outside it becomes the state itself.
///
/// The outputs must be distinct results of those computations, and not versions of a state. The time taken
/// depends on the size of the part, not of the whole graph.
Result<Subgraph> extract_subgraph(const Graph& whole, std::span<const Value> computations,
                                  std::span<const Value> outputs);

}  // namespace keel
