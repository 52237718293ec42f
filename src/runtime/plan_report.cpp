#include "runtime/plan_report.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/errors.h"
#include "placement/tensor_split.h"
#include "runtime/context_plan.h"
#include "runtime/draft_model.h"
#include "runtime/drafter_choice.h"

namespace keel::engine {
namespace {

/// A plan that this process runs, and its graph for one token.
struct Piece {
  const plan::Plan& plan;
  const Graph& one_token;
};

std::vector<Piece> pieces_of(const ContextPlan& context) {
  std::vector<Piece> pieces;
  pieces.reserve(context.proposal.ranks.size() + 1);
  for (const plan::RankPlan& rank : context.proposal.ranks)
    pieces.push_back({rank.plan, rank.shards.front().graph});
  if (pieces.empty()) pieces.push_back({context.proposal.plan, context.graphs.front()});
  return pieces;
}

std::vector<PlanReport::DeviceUse> device_uses(const DeviceList& list, const Proposal& proposal,
                                               std::span<const Piece> pieces) {
  std::vector<std::size_t> programs(list.devices.size());
  for (const Piece& piece : pieces) {
    for (const plan::Step& step : piece.plan.schedules.front().steps)
      programs[step.device] += step.kind == plan::Step::Kind::kRun ? 1 : 0;
  }
  std::vector<PlanReport::DeviceUse> uses;
  for (std::size_t device = 0; device < list.devices.size(); ++device) {
    if (device >= list.listed && programs[device] == 0) continue;
    const bool is_rank = std::ranges::any_of(
        proposal.ranks, [&](const plan::RankPlan& rank) { return rank.local.devices[0] == device; });
    std::string layers = proposal.ranks.empty() ? describe_layers(proposal.split, device)
                         : is_rank              ? "part of each"
                                                : "";
    if (device == list.first_cpu() && proposal.cpu_expert_layers > 0 &&
        proposal.split[proposal.cpu_expert_layers - 1] != device)
      layers += fmt::format("{}experts of 0-{}", layers.empty() ? "" : ", ", proposal.cpu_expert_layers - 1);
    uses.push_back({list.label(device), layers, proposal.plan.footprints[device],
                    list.devices[device].memory_free(), programs[device]});
  }
  return uses;
}

void add_detours(const DeviceList& list, std::span<const Piece> pieces, PlanReport& report) {
  std::map<std::pair<std::size_t, std::size_t>, std::size_t> routes;
  std::map<std::tuple<std::size_t, std::size_t, Op>, std::size_t> kinds;
  for (const auto& [plan, one_token] : pieces) {
    for (const auto& [value, from, to] : plan.schedules.front().transfers) {
      const auto [route, is_new] = routes.try_emplace({from, to}, report.traffic.size());
      if (is_new) report.traffic.push_back({list.label(from), list.label(to)});
      ++report.traffic[route->second].count;
      report.traffic[route->second].bytes += one_token[value].type.bytes();
    }
    for (const auto& [value, from, to] : plan.fallbacks) {
      const Node& node = one_token[value];
      const auto [kind, is_new] = kinds.try_emplace({from, to, node.op}, report.fallbacks.size());
      if (is_new) report.fallbacks.push_back({list.label(from), list.label(to), node.op, 0, node.name});
      ++report.fallbacks[kind->second].count;
    }
  }
}

Result<PlanReport> report_model(const Model& model, const ContextOptions& options, Paging paging,
                                const Rates& rates) {
  ModelState& state = ModelState::of(model);
  const std::lock_guard lock(state.placement_mutex);
  ContextOptions running = options;
  if (paging == Paging::kShared) running.cache_bytes = 0;
  KEEL_ASSIGN(const ContextPlan context, plan_context(state, running, paging));
  const DeviceList& list = state.placement.list();
  const std::vector<Piece> pieces = pieces_of(context);
  PlanReport report{context.layout.options, device_uses(list, context.proposal, pieces),
                    context.proposal.host_bytes};
  add_detours(list, pieces, report);
  report.streamed_bytes = context.proposal.streamed().bytes;
  report.expert_cache_bytes = context.proposal.streamed().cached_bytes;
  report.pool_tokens = context.layout.pools[CacheKind::kFull] * kPageSlots;
  if (options.cache_bytes != running.cache_bytes) {
    running = options;
    running.length = context.layout.options.length;
    KEEL_ASSIGN(const ContextPlan caching, plan_context(state, running, paging));
    report.extra_cache_bytes =
        caching.layout.bytes() - std::min(caching.layout.bytes(), context.layout.bytes());
  }
  if (context.proposal.ranks.empty()) return report;
  std::vector<double> shares = context.proposal.shares;
  assign_ranks(list, shares);
  KEEL_ASSIGN(report.estimate, estimate_costs(context.graphs, shares, rates));
  return report;
}

}  // namespace

std::vector<PlanReport::DeviceUse> report_devices(const DeviceList& list, const ContextPlan& plan) {
  return device_uses(list, plan.proposal, pieces_of(plan));
}

Result<PlanReport> report_plan(const Model& model, const ContextOptions& options, Paging paging,
                               const Rates& rates) {
  if (model.info().task != ModelTask::kGenerate) paging = Paging::kPacked;
  KEEL_ASSIGN(PlanReport report, report_model(model, options, paging, rates));
  const SpeculationOptions& speculation = report.options.speculation;
  KEEL_ASSIGN(const DrafterChoice drafters, DrafterChoice::parse(speculation.types));
  const auto& job = ModelState::of(model).job;
  if ((!drafters.mtp && !drafters.draft_model) || (job && job->rank() > 0)) return report;
  KEEL_ASSIGN(const Model drafter,
              drafters.mtp ? open_prediction_head(model, speculation) : open_draft_model(model, speculation));
  KEEL_ASSIGN(PlanReport own,
              report_model(drafter, context_of_drafter(drafter, report.options), paging, rates));
  std::uint64_t shared = drafters.mtp ? shared_weight_bytes(model, drafter, speculation) : 0;
  for (PlanReport::DeviceUse& use : own.devices) {
    use.layers = drafters.mtp ? "MTP head" : "draft model";
    use.bytes.weights -= std::min(use.bytes.weights, std::exchange(shared, 0));
    report.devices.push_back(std::move(use));
  }
  report.host_bytes += own.host_bytes;
  return report;
}

Result<PlanReport> report_ranks(const Model& model, const ContextOptions& options, const Rates& rates,
                                std::size_t ranks, std::span<const float> wanted_shares) {
  ModelState& state = ModelState::of(model);
  const std::lock_guard lock(state.placement_mutex);
  KEEL_ASSIGN(const ContextPlan context,
              outline_context(state.model, options, Paging::kShared,
                              options.length > 0 ? options.length : state.info.context_length));
  KEEL_ASSIGN(std::vector<double> shares, given_shares(ranks, wanted_shares));
  shares.resize(ranks, 1);
  PlanReport report{context.layout.options};
  KEEL_ASSIGN(report.estimate, estimate_costs(context.graphs, shares, rates));
  return report;
}

}  // namespace keel::engine
