#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "plan/plan.h"
#include "plan/shard.h"

namespace keel::plan {

/// A rank that this process runs.
struct LocalRank {
  std::size_t rank = 0;
  std::vector<std::size_t> devices;  ///< Its own, and then those that take what it declines.
};

struct RankPlan {
  LocalRank local;
  std::vector<Shard> shards;  ///< For each graph.
  Plan plan;
  /// Of each of the two host buffers that its exchanges use in turn.
  std::size_t exchange_bytes = 0;
};

/// How this process runs its ranks of some graphs.
struct TeamPlan {
  std::vector<RankPlan> ranks;
  /// The residents and footprints of them all, and nothing else.
  Plan total;
  std::uint64_t host_bytes = 0;
};

/// The graphs are as for a Planner, and the shares as for `shard_graph`.
Result<TeamPlan> plan_team(std::span<const Graph> graphs, std::span<const Device> devices,
                           std::span<const double> shares, std::span<const LocalRank> local_ranks);

/// Where an exchange's value starts in its host buffer. The rank's own part is at the start.
std::size_t result_offset(const Shard& shard, const Exchange& exchange);

}  // namespace keel::plan
