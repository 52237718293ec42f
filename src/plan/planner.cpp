#include "plan/planner.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/errors.h"
#include "base/strings.h"
#include "plan/borrowing.h"

namespace keel::plan {
namespace {

/// Each run under way has its own host buffers, so the pipeline's depth is bounded.
constexpr std::size_t kMaxDepth = 8;

bool same_computation(const Node& a, const Node& b) {
  if (a.op != b.op || a.inputs != b.inputs) return false;
  return (a.op != Op::kWeight && a.op != Op::kState) || (a.name == b.name && a.type == b.type);
}

Status nobody_runs(const Graph& graph, std::span<const Value> group, std::span<const Device> devices) {
  std::vector<std::string_view> names;
  names.reserve(devices.size());
  for (const Device& device : devices) names.push_back(device.info().name);
  return error(
      StatusCode::kUnsupported, "{}: cannot run {}{}. Add a device that can, such as cpu.", join(names, ", "),
      to_string(graph, group.front()),
      group.size() > graph.results(group.front()).size() ? " together with the other ops on its state" : "");
}

/// A device and its fallback take turns many times in a run. If both work in host memory, they share an
/// arena and nothing is copied between them.
void share_arenas(std::span<const Device> devices, const std::set<std::size_t>& busy, Plan& plan) {
  for (const auto& [value, preferred, device] : plan.fallbacks) {
    if (!busy.contains(preferred) || !devices[preferred].info().shares_host_memory ||
        !devices[device].info().shares_host_memory)
      continue;
    const std::size_t one = plan.arenas[preferred].group.value_or(preferred);
    const std::size_t other = plan.arenas[device].group.value_or(device);
    for (std::size_t each = 0; each < devices.size(); ++each) {
      const std::size_t home = plan.arenas[each].group.value_or(each);
      if (home == one || home == other) plan.arenas[each].group = std::min(one, other);
    }
  }
}

}  // namespace

Status Planner::check(std::span<const Stage> stages) const {
  if (graphs_.empty() || devices_.size() <= spare_) {
    return error(StatusCode::kInvalidArgument, "a plan needs a graph and a device");
  }
  const std::span<const Node> nodes = graphs_.front().nodes();
  for (const Graph& graph : graphs_) {
    if (std::equal(nodes.begin(), nodes.end(), graph.nodes().begin(), graph.nodes().end(), same_computation))
      continue;
    return error(StatusCode::kInvalidArgument, "the graphs of one plan may differ only in their capacities");
  }
  for (std::size_t i = 0; i < stages.size(); ++i) {
    if (stages[i].device < devices_.size() - spare_ &&
        (i == 0 || stages[i - 1].first.id <= stages[i].first.id))
      continue;
    return error(StatusCode::kInvalidArgument, "stage {} is out of order, or its device is not listed", i);
  }
  return {};
}

Status Planner::ask(std::size_t device) {
  if (!takes_[device].empty()) return {};
  std::vector<bool> takes(graphs_.front().nodes().size(), true);
  for (const Graph& graph : graphs_) {
    KEEL_ASSIGN(const Support support, devices_[device].query(graph));
    const std::vector<bool> usable = usable_nodes(graph, support);
    for (std::size_t id = 0; id < takes.size(); ++id) takes[id] = takes[id] && usable[id];
  }
  takes_[device] = std::move(takes);
  return {};
}

Result<std::vector<std::size_t>> Planner::assign(std::span<const Stage> stages, const Takes& refused) {
  const Graph& graph = graphs_.back();
  std::vector<std::size_t> assigned(graph.nodes().size());
  for (const std::vector<Value>& group : inseparable_groups(graph)) {
    bool placed = false;
    const std::size_t preferred = preferred_device(stages, group.front());
    const std::vector<std::size_t> order =
        order_.empty() ? fallback_order(preferred, devices_.size() - spare_, devices_.size())
                       : std::vector(order_.begin(), order_.end());
    for (const std::size_t device : order) {
      KEEL_TRY(ask(device));
      placed = std::all_of(group.begin(), group.end(), [&](Value value) {
        return takes_[device][value.id] && !refused[device][value.id];
      });
      if (!placed) continue;
      for (const Value value : group) assigned[value.id] = device;
      break;
    }
    if (!placed) return nobody_runs(graph, group, devices_);
  }
  return assigned;
}

Result<bool> Planner::confirm(std::span<Segment> segments, Takes& refused) const {
  bool confirmed = true;
  for (auto& [device, subgraph, workspace_bytes] : segments) {
    KEEL_ASSIGN(const Support support, devices_[device].query(subgraph.graph));
    workspace_bytes = support.workspace_bytes;
    const std::vector<bool> usable = usable_nodes(subgraph.graph, support);
    for (Value value{0}; value.id < std::ssize(usable); ++value.id) {
      if (usable[value.id] || !is_computation(subgraph.graph[value].op)) continue;
      refused[device][subgraph.origin(value).id] = true;
      confirmed = false;
    }
  }
  return confirmed;
}

Status Planner::add_residents(std::span<const Segment> segments, Plan& plan) const {
  std::map<std::pair<std::int32_t, std::size_t>, Resident> residents;  // By parameter, then by device.
  for (const Segment& segment : segments) {
    const Graph& part = segment.subgraph.graph;
    for (const Value parameter : part.parameters()) {
      if (part[parameter].op == Op::kInput) continue;
      const Value origin = segment.subgraph.origin(parameter);
      const auto place = residents.try_emplace({origin.id, segment.device},
                                               Resident{segment.device, graphs_.back()[origin]});
      std::vector<Use>& uses = place.first->second.uses;
      for (const Use use : part.uses(parameter)) {
        if (std::find(uses.begin(), uses.end(), use) == uses.end()) uses.push_back(use);
      }
    }
  }
  for (auto& [key, resident] : residents) {
    if (kept_matrices && resident.node.op == Op::kWeight && devices_[resident.device].info().reads_on_demand)
      resident.kept_matrices = kept_matrices(resident.node);
    StorageRequest request = resident.request();
    // A plan counts on weights that can be read again. Only that there is such a function matters here.
    if (request.role == Op::kWeight) request.reread = [](std::int64_t, std::int64_t) { return HostBuffer(); };
    KEEL_ASSIGN(resident.bytes, devices_[resident.device].storage_bytes(request));
    plan.footprints[resident.device] += resident.node.op == Op::kWeight ? Footprint{.weights = resident.bytes}
                                                                        : Footprint{.state = resident.bytes};
    plan.residents.push_back(std::move(resident));
  }
  return {};
}

Status Planner::add_arenas(Plan& plan) const {
  for (std::size_t device = 0; device < devices_.size(); ++device) {
    std::vector<std::size_t> sizes = plan.arenas[device].buffers;
    if (plan.arenas[device].workspace > 0) sizes.push_back(plan.arenas[device].workspace);
    for (const std::size_t size : sizes) {
      KEEL_ASSIGN(const std::size_t bytes, devices_[device].storage_bytes({.type = scratch_type(size)}));
      plan.footprints[device] += {.arena = bytes};
    }
  }
  for (const Resident& slot : plan.borrowing ? std::span(plan.borrowing->slots) : std::span<Resident>()) {
    KEEL_ASSIGN(const std::size_t bytes, devices_[slot.device].storage_bytes(slot.request()));
    plan.footprints[slot.device] += {.arena = bytes};
  }
  return {};
}

Result<Plan> Planner::plan(std::span<const Stage> stages) {
  KEEL_TRY(check(stages));
  Takes refused(devices_.size(), std::vector<bool>(graphs_.front().nodes().size()));
  std::vector<std::size_t> assigned;
  std::vector<std::vector<Segment>> segments(graphs_.size());
  for (bool confirmed = false; !confirmed;) {  // Each round but the last adds to `refused`.
    KEEL_ASSIGN(assigned, assign(stages, refused));
    confirmed = true;
    for (std::size_t i = 0; confirmed && i < graphs_.size(); ++i) {
      KEEL_ASSIGN(segments[i], cut_graph(graphs_[i], assigned, pauses_));
      KEEL_ASSIGN(confirmed, confirm(segments[i], refused));
    }
  }

  Plan plan{.arenas = std::vector<Arena>(devices_.size()),
            .footprints = std::vector<Footprint>(devices_.size())};
  std::set<std::size_t> busy;
  for (Value value{0}; value.id < std::ssize(assigned); ++value.id) {
    const Op op = graphs_.back()[value].op;
    if (!is_computation(op) || op == Op::kResult) continue;
    busy.insert(assigned[value.id]);
    const std::size_t preferred = preferred_device(stages, value);
    if (assigned[value.id] != preferred) plan.fallbacks.push_back({value, preferred, assigned[value.id]});
  }
  share_arenas(devices_, busy, plan);
  const std::size_t independent = std::ranges::count_if(
      busy, [&](std::size_t device) { return plan.arenas[device].group.value_or(device) == device; });
  plan.depth = std::clamp<std::size_t>(independent, 1, kMaxDepth);

  plan.schedules.resize(graphs_.size());
  for (std::size_t i = graphs_.size(); i-- > 0;)
    plan.schedules[i] = make_schedule(graphs_[i], segments[i], pauses_, plan);
  KEEL_TRY(add_residents(segments.back(), plan));
  KEEL_TRY(add_arenas(plan));
  return plan;
}

Result<std::optional<Plan>> Planner::with_borrowing(Plan plan, std::span<const Stage> stages,
                                                    std::span<const Value> layers) {
  const Graph& graph = graphs_.back();
  std::vector<Pause> cuts;
  cuts.reserve(layers.size());
  for (const Value start : layers) cuts.push_back({start});
  Takes refused(devices_.size(), std::vector<bool>(graph.nodes().size()));
  KEEL_ASSIGN(const std::vector<std::size_t> assigned, assign(stages, refused));
  KEEL_ASSIGN(std::vector<Segment> segments, cut_graph(graph, assigned, cuts));
  KEEL_ASSIGN(const bool confirmed, confirm(segments, refused));
  if (!confirmed || !add_borrowing(graph, segments, plan)) return std::optional<Plan>();
  for (Footprint& footprint : plan.footprints) footprint.arena = 0;
  KEEL_TRY(add_arenas(plan));
  return std::optional(std::move(plan));
}

Result<Plan> Planner::plan_with_pauses(std::span<const std::size_t> order, std::span<const Pause> pauses) && {
  order_ = order;
  pauses_ = pauses;
  const Stage all{Value{0}, order.front()};
  KEEL_ASSIGN(Plan made, plan({&all, 1}));
  made.depth = 1;
  return made;
}

}  // namespace keel::plan
