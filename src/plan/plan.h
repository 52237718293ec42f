#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "keel/device/device.h"
#include "keel/graph/graph.h"

namespace keel::plan {

/// The memory that a set of graphs needs on one device, in bytes.
struct Footprint {
  std::uint64_t weights = 0;
  std::uint64_t state = 0;
  std::uint64_t arena = 0;  ///< Inputs, outputs and workspace, which all the graphs share.

  std::uint64_t total() const { return weights + state + arena; }
};

/// Where one graph's inputs, outputs and workspace lie in the arena. Offsets are 64-byte aligned.
struct ArenaLayout {
  std::vector<std::size_t> inputs;  ///< For each kInput parameter, in order.
  std::vector<std::size_t> outputs;
  std::size_t workspace = 0;
  std::size_t bytes = 0;
};

/// The request, without contents, that lays a parameter out for this graph. It points into the graph.
StorageRequest storage_request(const Graph& graph, Value parameter);

/// Asks the device what it would need, and allocates nothing. Fails, naming the op, if the device
/// declines any node.
Result<ArenaLayout> lay_out_arena(const Graph& graph, const Device& device);

/// Likewise. Weights and state of one name count once.
Result<Footprint> measure(std::span<const Graph> graphs, const Device& device);

}  // namespace keel::plan
