#include "placement/placement.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/errors.h"
#include "base/strings.h"
#include "exec/team.h"
#include "graph/op_table.h"
#include "keel/base/cause.h"
#include "keel/base/log.h"
#include "placement/tensor_split.h"
#include "placement/weight_slices.h"

namespace keel::engine {
namespace {

/// The type of most of the bytes that are multiplied.
DType main_weight_type(const Graph& graph) {
  std::map<DType, std::uint64_t> bytes;
  DType main = DType::kF32;
  for (const Node& node : graph.nodes()) {
    if (!is_matmul(node.op)) continue;
    const TensorType& type = graph[node.inputs[1]].type;
    bytes[type.dtype] += type.bytes();
    if (bytes[type.dtype] > bytes[main]) main = type.dtype;
  }
  return main;
}

std::vector<std::size_t> all_positions(const DeviceList& list) {
  std::vector<std::size_t> all(list.devices.size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

}  // namespace

Proposal::Streamed Proposal::streamed() const {
  Streamed total;
  for (const plan::Resident& resident : plan.residents) {
    if (!resident.kept_matrices || resident.bytes >= resident.node.type.bytes()) continue;
    total.bytes += resident.node.type.bytes();
    total.cached_bytes += resident.bytes;
  }
  return total;
}

Result<Placement> Placement::create(DeviceList list, const ModelOptions& options) {
  Placement placement(std::move(list), options);
  ModelOptions& own = placement.options_;
  if (own.split == SplitMode::kTensor && std::exchange(own.accelerator_layers, std::nullopt)) {
    log_failure(
        LogLevel::kInfo,
        Status(kInvalid,
               "a tensor split divides every layer, so the number of accelerator layers has no effect")
            .with_cause(Cause::kAcceleratorLayersIgnored));
  }
  if (placement.splits_tensors()) {
    KEEL_TRY(given_shares(placement.list_, own.shares).status());
    if (own.cpu_expert_layers > 0 || !own.overrides.empty()) {
      log_failure(
          LogLevel::kInfo,
          Status(kInvalid, "a tensor split divides every weight, so overrides and CPU experts have no effect")
              .with_cause(Cause::kOverridesIgnored));
    }
  } else {
    KEEL_ASSIGN(placement.overrides_, Overrides::create(placement.list_, own));
    KEEL_ASSIGN(placement.splitter_, LayerSplitter::create(placement.list_, own));
  }
  return placement;
}

void Placement::borrow(const Placement& owner, std::size_t from, const std::string& name) {
  if (const auto found = owner.weights_.find({from, name});
      found != owner.weights_.end() && !owner.splits_tensors())
    weights_.insert({{0, name}, found->second});
}

void Placement::unload(std::size_t device) {
  std::erase_if(weights_, [&](const auto& weight) { return weight.first.first == device; });
}

Result<Placement> Placement::without(std::span<const std::size_t> lost, bool keep_shares) const {
  DeviceList rest;
  ModelOptions options = options_;
  options.shares.clear();
  for (std::size_t device = 0; device < list_.devices.size(); ++device) {
    if (std::find(lost.begin(), lost.end(), device) != lost.end()) continue;
    rest.devices.push_back(list_.devices[device]);
    if (device < list_.openers.size()) rest.openers.push_back(list_.openers[device]);
    if (device >= list_.listed) continue;
    ++rest.listed;
    if (keep_shares && device < options_.shares.size()) options.shares.push_back(options_.shares[device]);
  }
  if (rest.listed == 0) return Status(StatusCode::kUnavailable, "no other device is in use");
  if (rest.listed == 1) options.shares.clear();
  std::erase_if(options.overrides,
                [&](const WeightOverride& rule) { return !find_device(rest, rule.device); });
  return create(std::move(rest), options);
}

bool Placement::may_stream() const {
  return !loaded_split_ && !splits_tensors() && std::ranges::any_of(list_.devices, [](const Device& device) {
    return device.info().reads_on_demand;
  });
}

bool Placement::is_loaded(const plan::Resident& weight) const {
  return weights_.contains({weight.device, weight.node.name});
}

std::vector<plan::Footprint> Placement::unmet_needs(const plan::Plan& plan) const {
  std::vector<plan::Footprint> unmet = plan.footprints;
  for (const plan::Resident& resident : plan.residents) {
    if (is_loaded(resident)) unmet[resident.device].weights -= resident.bytes;
  }
  return unmet;
}

std::vector<plan::Shortage> Placement::shortages(const Proposal& proposal,
                                                 std::span<const std::size_t> counted) const {
  const std::vector<plan::Footprint> unmet = unmet_needs(proposal.plan);
  std::vector<plan::Footprint> needs(unmet.size());
  for (const std::size_t device : counted) needs[device] = unmet[device];
  std::vector<plan::Room> rooms;
  rooms.reserve(needs.size());
  for (const Device& device : list_.devices) rooms.push_back(plan::room_on(device));
  return plan::find_shortages(rooms, needs,
                              proposal.host_bytes + (streaming_ ? streaming_->reading_bytes : 0));
}

Result<Proposal> Placement::propose(std::span<const Graph> graphs, std::span<const Value> layers,
                                    std::uint64_t pass_bytes) {
  return splits_tensors() ? propose_tensors(graphs, pass_bytes) : propose_layers(graphs, layers, pass_bytes);
}

Result<Proposal> Placement::try_shares(std::span<const Graph> graphs, std::uint64_t pass_bytes,
                                       std::vector<double> shares) const {
  Proposal proposal{.shares = shares};
  const std::vector<plan::LocalRank> local_ranks = assign_ranks(list_, shares);
  KEEL_ASSIGN(plan::TeamPlan team, plan::plan_team(graphs, list_.devices, shares, local_ranks));
  proposal.plan = std::move(team.total);
  proposal.ranks = std::move(team.ranks);
  // A rank of a job also receives the others' parts.
  proposal.host_bytes = (list_.job ? 2 : 1) * (team.host_bytes + pass_bytes);
  if (list_.job) {
    KEEL_ASSIGN(proposal.shortages,
                find_job_shortages(list_, unmet_needs(proposal.plan), proposal.host_bytes));
  } else {
    proposal.shortages = shortages(proposal, all_positions(list_));
  }
  return proposal;
}

Result<Proposal> Placement::propose_tensors(std::span<const Graph> graphs, std::uint64_t pass_bytes) {
  KEEL_ASSIGN(std::vector<double> shares,
              loaded_shares_.empty() ? given_shares(list_, options_.shares) : loaded_shares_);
  if (!shares.empty()) return try_shares(graphs, pass_bytes, shares);
  KEEL_ASSIGN(shares, shares_by_memory(list_, Measure::kCapacity));
  KEEL_ASSIGN(Proposal proposal, try_shares(graphs, pass_bytes, shares));
  if (proposal.fits()) return proposal;
  KEEL_ASSIGN(const std::vector<double> by_free_memory, shares_by_memory(list_, Measure::kFreeMemory));
  return by_free_memory == shares ? std::move(proposal) : try_shares(graphs, pass_bytes, by_free_memory);
}

Result<Proposal> Placement::propose_layers(std::span<const Graph> graphs, std::span<const Value> layers,
                                           std::uint64_t pass_bytes) {
  const Graph& graph = graphs.back();
  KEEL_ASSIGN(const Overrides::Pins pins, overrides_.find(graph));
  const bool may_pin = options_.cpu_expert_layers > 0 || !options_.overrides.empty();
  plan::Planner planner(graphs, list_.devices, may_pin ? 0 : list_.devices.size() - list_.listed);
  if (streaming_)
    planner.kept_matrices = [&](const Node& weight) { return streaming_->kept_matrices(weight); };
  const auto attempt = [&](std::size_t expert_layers) {
    return try_layers(planner, graph, layers, pins, expert_layers, pass_bytes);
  };
  KEEL_ASSIGN(Proposal best, fit_experts(graph, attempt));
  if (!best.fits() || !options_.borrow_experts || options_.deterministic || streaming_) return best;

  // Borrowing needs room for one layer's experts, which is worth leaving those of a few more layers to the
  // CPU.
  constexpr std::size_t kMostLayersToYield = 3;
  const bool may_yield = !loaded_split_ && !options_.cpu_expert_layers && best.cpu_expert_layers > 0;
  for (std::size_t more = 0; more <= (may_yield ? kMostLayersToYield : 0); ++more) {
    KEEL_ASSIGN(Proposal plain, more == 0 ? best : attempt(best.cpu_expert_layers + more));
    if (plain.split != best.split) break;
    KEEL_ASSIGN(std::optional<Proposal> borrowing,
                try_borrowing(planner, graph, layers, pins, std::move(plain)));
    if (!borrowing) break;
    if (borrowing->fits()) return *std::move(borrowing);
  }
  return best;
}

Result<std::optional<Proposal>> Placement::try_borrowing(plan::Planner& planner, const Graph& graph,
                                                         std::span<const Value> layers, Overrides::Pins pins,
                                                         Proposal proposal) const {
  pins = with_experts_on(list_.first_cpu(), proposal.cpu_expert_layers, graph, layers, std::move(pins));
  bool lends = false;
  for (const Node& node : graph.nodes()) {
    // The last layer's experts see only the tokens whose outputs are wanted, which are few.
    const bool is_routed = node.op == Op::kExpertMatMul || node.op == Op::kGatherWithin;
    if (!is_routed || node.extent.id != static_cast<std::int32_t>(models::Dimension::kTokens)) continue;
    const Value parameter = graph[node.inputs[node.op == Op::kExpertMatMul ? 1 : 0]].layout.root;
    std::optional<std::size_t>& pin = pins[parameter.id];
    if (!pin || !list_.is_cpu(*pin)) continue;
    const auto later = std::ranges::upper_bound(layers.subspan(1), parameter.id, {}, &Value::id);
    const DeviceInfo& home = list_.devices[proposal.split[later - layers.subspan(1).begin()]].info();
    if (!home.address.empty() || home.memory_pool == "host") continue;  // Only a card of this machine gains.
    pin.reset();
    lends = true;
  }
  if (!lends) return std::optional<Proposal>();
  const std::uint64_t staging_bytes = proposal.plan.staging_bytes();
  KEEL_ASSIGN(std::optional<plan::Plan> made,
              planner.with_borrowing(std::move(proposal.plan),
                                     make_stages(graph, layers, proposal.split, pins), layers));
  if (!made) return std::optional<Proposal>();
  proposal.plan = *std::move(made);
  proposal.host_bytes += proposal.plan.depth * (proposal.plan.staging_bytes() - staging_bytes);
  proposal.shortages = shortages(proposal, all_positions(list_));
  return std::optional(std::move(proposal));
}

Result<Proposal> Placement::fit_experts(const Graph& graph,
                                        const std::function<Result<Proposal>(std::size_t)>& attempt) {
  if (loaded_split_) return attempt(loaded_expert_layers_);
  KEEL_ASSIGN(Proposal best, attempt(options_.cpu_expert_layers.value_or(0)));
  const auto left_to_cpu = [&](const Proposal& proposal) {
    return std::ranges::count_if(proposal.split, [&](std::size_t device) { return list_.is_cpu(device); });
  };
  if (options_.cpu_expert_layers || !splitter_.fills() || left_to_cpu(best) == 0 || !has_experts(graph))
    return best;

  // A token reads few of the experts and all of the rest, so the rest is worth more on an accelerator.
  KEEL_ASSIGN(Proposal all, attempt(best.split.size() - 1));
  if (left_to_cpu(all) >= left_to_cpu(best) || (!all.fits() && best.fits())) return best;
  best = std::move(all);
  for (std::size_t too_few = 0; best.cpu_expert_layers > too_few + 1;) {
    KEEL_ASSIGN(Proposal fewer, attempt((too_few + best.cpu_expert_layers) / 2));
    if (left_to_cpu(fewer) > left_to_cpu(best)) {
      too_few = fewer.cpu_expert_layers;
    } else {
      best = std::move(fewer);
    }
  }
  return best;
}

Result<Proposal> Placement::try_layers(plan::Planner& planner, const Graph& graph,
                                       std::span<const Value> layers, const Overrides::Pins& pins,
                                       std::size_t cpu_expert_layers, std::uint64_t pass_bytes) {
  Proposal proposal{.cpu_expert_layers =
                        has_experts(graph) ? std::min(cpu_expert_layers, layers.size() - 1) : 0};
  const Overrides::Pins all_pins =
      with_experts_on(list_.first_cpu(), proposal.cpu_expert_layers, graph, layers, pins);
  const auto consider = [&](std::span<const std::size_t> split,
                            std::span<const std::size_t> counted) -> Result<bool> {
    if (!std::equal(split.begin(), split.end(), proposal.split.begin(), proposal.split.end())) {
      KEEL_ASSIGN(proposal.plan, planner.plan(make_stages(graph, layers, split, all_pins)));
      proposal.split.assign(split.begin(), split.end());
      proposal.host_bytes = proposal.plan.depth * (proposal.plan.staging_bytes() + pass_bytes);
    }
    proposal.shortages = shortages(proposal, counted);
    return proposal.fits();
  };
  KEEL_ASSIGN(const LayerSplit split,
              loaded_split_ ? *loaded_split_
                            : splitter_.split(list_, layers.size(), main_weight_type(graph), consider));
  KEEL_TRY(consider(split, all_positions(list_)).status());
  return proposal;
}

Status Placement::load_weights(const models::Model& model, const Proposal& proposal,
                               const ProgressCallback& on_progress) {
  const WeightSlices slices(model, proposal.ranks);
  Result<exec::TensorStore> weights = exec::load_weights(
      proposal.plan, list_.devices, [&](const Node& weight) { return slices.read(weight); }, weights_,
      {[&](const Node& weight) { return slices.origin(weight); }, on_progress,
       [&](const Node& weight) { return slices.row_reader(weight); },
       [&](const plan::Resident& weight) {
         const bool is_possible =
             proposal.ranks.empty() && list_.devices[weight.device].info().reads_on_demand;
         return is_possible ? read_on_demand(model, weight, options_.quick_start) : std::nullopt;
       }});
  KEEL_TRY(model.verify());
  KEEL_TRY(weights.status());
  weights_ = *std::move(weights);
  return {};
}

/// A model that overflows its fastest device is slower for it, which nobody has asked for.
void Placement::announce(const Proposal& proposal) const {
  const LayerSplit& split = proposal.split;
  if (const auto [bytes, cached_bytes] = proposal.streamed(); bytes > 0 && !loaded_split_) {
    log_message(
        LogLevel::kWarning,
        fmt::format(
            "the experts' {} do not fit in memory, so they stream from the file through a cache of {}",
            format_bytes(bytes), format_bytes(cached_bytes)));
  }
  if (proposal.plan.borrowing && !loaded_split_) {
    log_message(LogLevel::kInfo, fmt::format("micro-batches of {} tokens or more borrow the CPU's experts",
                                             proposal.plan.borrowing->least_tokens));
  }
  if (loaded_split_ || !splitter_.fills()) return;
  if (!options_.cpu_expert_layers && proposal.cpu_expert_layers > 0) {
    log_message(LogLevel::kInfo,
                fmt::format("keeping the experts of {} layers on the CPU, so that the rest fits",
                            proposal.cpu_expert_layers));
  }
  if (split.front() == split.back()) return;
  std::vector<std::string> parts;
  for (std::size_t device = 0; device < list_.listed; ++device) {
    const std::string layers = describe_layers(split, device);
    if (!layers.empty()) parts.push_back(fmt::format("{} has {}", list_.label(device), layers));
  }
  log_message(LogLevel::kInfo, "splitting the layers: " + join(parts, "; "));
}

Result<Placement::Instance> Placement::instantiate(const models::Model& model, const Proposal& proposal,
                                                   const ProgressCallback& progress) {
  announce(proposal);
  // Copied first, so that nothing can fail between loading and noting them.
  LayerSplit split = proposal.split;
  std::vector<double> shares = proposal.shares;
  Status loaded = guarded([&] { return load_weights(model, proposal, progress); });
  if (loaded.ok()) loaded_split_ = std::move(split);
  if (loaded.ok()) loaded_expert_layers_ = proposal.cpu_expert_layers;
  if (loaded.ok() || list_.job) loaded_shares_ = std::move(shares);  // Another rank may have loaded.
  KEEL_TRY(loaded);
  KEEL_ASSIGN(exec::TensorStore state, exec::allocate_state(proposal.plan, list_.devices));
  if (proposal.ranks.empty()) {
    KEEL_ASSIGN(exec::Executor executor,
                exec::Executor::create(proposal.plan, list_.devices, weights_, state));
    return Instance{std::move(state), std::make_unique<exec::Executor>(std::move(executor))};
  }
  KEEL_ASSIGN(auto team, exec::Team::create(proposal.ranks, list_.devices, weights_, state,
                                            list_.job ? &list_.job->group() : nullptr));
  return Instance{std::move(state), std::move(team)};
}

}  // namespace keel::engine
