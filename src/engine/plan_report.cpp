#include "engine/plan_report.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "engine/context_plan.h"

namespace keel::engine {
namespace {

std::vector<PlanReport::DeviceUse> device_uses(const DeviceList& list, const Proposal& proposal) {
  const std::vector<plan::Step>& steps = proposal.plan.schedules.front().steps;
  std::vector<PlanReport::DeviceUse> uses;
  for (std::size_t device = 0; device < list.devices.size(); ++device) {
    const std::size_t programs = std::count_if(steps.begin(), steps.end(), [&](const plan::Step& step) {
      return step.kind == plan::Step::Kind::kRun && step.device == device;
    });
    if (device >= list.listed && programs == 0) continue;
    uses.push_back({list.label(device), describe_layers(proposal.split, device),
                    proposal.plan.footprints[device], list.devices[device].memory_free(), programs});
  }
  return uses;
}

}  // namespace

Result<PlanReport> report_plan(const Model& model, const ContextOptions& options) {
  ModelState& state = ModelState::of(model);
  const std::lock_guard lock(state.placement_mutex);
  KEEL_ASSIGN(const ContextPlan context, plan_context(state, options));
  const DeviceList& list = state.placement.list();
  const plan::Plan& plan = context.proposal.plan;
  const Graph& one_token = context.graphs.front();
  PlanReport report{context.options, device_uses(list, context.proposal), context.proposal.host_bytes};

  std::map<std::pair<std::size_t, std::size_t>, std::size_t> routes;
  for (const auto& [value, from, to] : plan.schedules.front().transfers) {
    const auto [route, is_new] = routes.try_emplace({from, to}, report.traffic.size());
    if (is_new) report.traffic.push_back({list.label(from), list.label(to)});
    ++report.traffic[route->second].count;
    report.traffic[route->second].bytes += one_token[value].type.bytes();
  }
  std::map<std::tuple<std::size_t, std::size_t, Op>, std::size_t> kinds;
  for (const auto& [value, from, to] : plan.fallbacks) {
    const Node& node = one_token[value];
    const auto [kind, is_new] = kinds.try_emplace({from, to, node.op}, report.fallbacks.size());
    if (is_new) report.fallbacks.push_back({list.label(from), list.label(to), node.op, 0, node.name});
    ++report.fallbacks[kind->second].count;
  }
  return report;
}

}  // namespace keel::engine
