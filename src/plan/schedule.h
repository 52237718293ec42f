#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "graph/subgraph.h"
#include "plan/plan.h"

namespace keel::plan {

/// Consecutive computations on one device.
struct Segment {
  std::size_t device = 0;
  Subgraph subgraph;
  std::size_t workspace_bytes = 0;
};

/// Cuts the graph wherever the device changes, and at each pause. `devices` has an entry for each node, of
/// which those of computations count: views and parameters follow whatever uses them.
Result<std::vector<Segment>> cut_graph(const Graph& graph, std::span<const std::size_t> devices,
                                       std::span<const Pause> pauses);

/// Orders the segments and the transfers between them, and reuses memory on the devices and the host.
/// Grows the plan's arenas and staging buffers to what this schedule needs.
Schedule make_schedule(const Graph& graph, std::span<const Segment> segments, std::span<const Pause> pauses,
                       Plan& plan);

}  // namespace keel::plan
