#include "plan/team_plan.h"

#include <set>

#include "base/checked.h"
#include "plan/planner.h"

namespace keel::plan {
namespace {

Result<RankPlan> plan_rank(std::span<const Graph> wholes, std::span<const Device> devices,
                           std::span<const double> shares, const LocalRank& local) {
  RankPlan rank{local};
  std::vector<Graph> graphs;
  for (const Graph& whole : wholes) {
    KEEL_ASSIGN(Shard shard, shard_graph(whole, shares, local.rank));
    for (const Exchange& exchange : shard.exchanges) {
      // A gathered output goes straight to the caller's buffer.
      const bool holds_value = exchange.result || exchange.collective.kind != Collective::Kind::kGather;
      rank.exchange_bytes = std::max(
          rank.exchange_bytes, result_offset(shard, exchange) + (holds_value ? exchange.type.bytes() : 0));
    }
    graphs.push_back(shard.graph);
    rank.shards.push_back(std::move(shard));
  }
  std::vector<Pause> pauses;
  for (const Exchange& exchange : rank.shards.back().exchanges)
    pauses.push_back({exchange.before, exchange.result});
  KEEL_ASSIGN(rank.plan, Planner(graphs, devices).plan_with_pauses(local.devices, pauses));
  return rank;
}

}  // namespace

std::size_t result_offset(const Shard& shard, const Exchange& exchange) {
  if (exchange.collective.kind != Collective::Kind::kGather || !exchange.source) return 0;
  return round_up(shard.graph[shard.graph.outputs()[*exchange.source]].type.bytes(), 64);
}

Result<TeamPlan> plan_team(std::span<const Graph> graphs, std::span<const Device> devices,
                           std::span<const double> shares, std::span<const LocalRank> local_ranks) {
  TeamPlan team{.total = {.footprints = std::vector<Footprint>(devices.size())}};
  std::set<std::pair<std::size_t, std::string>> placed;
  for (const LocalRank& local : local_ranks) {
    KEEL_ASSIGN(RankPlan rank, plan_rank(graphs, devices, shares, local));
    for (std::size_t device = 0; device < devices.size(); ++device)
      team.total.footprints[device] += rank.plan.footprints[device];
    for (const Resident& resident : rank.plan.residents) {
      if (placed.emplace(resident.device, resident.node.name).second) {
        team.total.residents.push_back(resident);
      } else {
        team.total.footprints[resident.device].weights -= resident.bytes;
      }
    }
    team.host_bytes = add_bytes(team.host_bytes, rank.plan.staging_bytes() + 2 * rank.exchange_bytes);
    team.ranks.push_back(std::move(rank));
  }
  return team;
}

}  // namespace keel::plan
