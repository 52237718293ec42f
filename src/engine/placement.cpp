#include "engine/placement.h"

#include <map>
#include <numeric>

#include "base/errors.h"
#include "base/strings.h"
#include "keel/base/log.h"
#include "plan/planner.h"

namespace keel::engine {
namespace {

/// The type of most of the bytes that are multiplied.
DType main_weight_type(const Graph& graph) {
  std::map<DType, std::uint64_t> bytes;
  DType main = DType::kF32;
  for (const Node& node : graph.nodes()) {
    if (node.op != Op::kMatMul) continue;
    const TensorType& type = graph[node.inputs[1]].type;
    bytes[type.dtype] += type.bytes();
    if (bytes[type.dtype] > bytes[main]) main = type.dtype;
  }
  return main;
}

}  // namespace

Result<Placement> Placement::create(DeviceList list, const ModelOptions& options) {
  KEEL_ASSIGN(LayerSplitter splitter, LayerSplitter::create(list, options));
  return Placement(std::move(list), std::move(splitter));
}

bool Placement::is_loaded(const plan::Resident& weight) const {
  return weights_.contains({weight.device, weight.node.name});
}

std::vector<plan::Shortage> Placement::shortages(const Proposal& proposal,
                                                 std::span<const std::size_t> counted) const {
  std::vector<plan::Footprint> unmet = proposal.plan.footprints;
  for (const plan::Resident& resident : proposal.plan.residents) {
    if (is_loaded(resident)) unmet[resident.device].weights -= resident.bytes;
  }
  std::vector<plan::Footprint> needs(unmet.size());
  for (const std::size_t device : counted) needs[device] = unmet[device];
  std::vector<plan::Room> rooms;
  rooms.reserve(needs.size());
  for (const Device& device : list_.devices) rooms.push_back(plan::room_on(device));
  return plan::find_shortages(rooms, needs, proposal.host_bytes);
}

Result<Proposal> Placement::propose(std::span<const Graph> graphs, std::uint64_t pass_bytes) {
  plan::Planner planner(graphs, list_.devices, list_.devices.size() - list_.listed);
  const std::vector<Value> layers = find_layers(graphs.back());
  Proposal proposal;
  const auto consider = [&](std::span<const std::size_t> split,
                            std::span<const std::size_t> counted) -> Result<bool> {
    if (!std::equal(split.begin(), split.end(), proposal.split.begin(), proposal.split.end())) {
      std::vector<plan::Stage> stages(layers.size());
      for (std::size_t i = 0; i < layers.size(); ++i) stages[i] = {layers[i], split[i]};
      KEEL_ASSIGN(proposal.plan, planner.plan(stages));
      proposal.split.assign(split.begin(), split.end());
      proposal.host_bytes = proposal.plan.depth * (proposal.plan.staging_bytes() + pass_bytes);
    }
    proposal.shortages = shortages(proposal, counted);
    return proposal.fits();
  };
  KEEL_ASSIGN(const LayerSplit split,
              loaded_split_
                  ? *loaded_split_
                  : splitter_.split(list_, layers.size(), main_weight_type(graphs.back()), consider));
  std::vector<std::size_t> all(list_.devices.size());
  std::iota(all.begin(), all.end(), 0);
  KEEL_TRY(consider(split, all).status());
  return proposal;
}

Status Placement::load_weights(const models::Model& model, const plan::Plan& plan,
                               const ProgressCallback& on_progress) {
  Progress progress{.task = "loading"};
  for (const plan::Resident& resident : plan.residents) {
    if (resident.node.op == Op::kWeight && !is_loaded(resident)) progress.total += resident.node.type.bytes();
  }
  if (progress.total == 0) return {};
  const auto report = [&] {
    return !on_progress || on_progress(progress) ? Status()
                                                 : Status(StatusCode::kCancelled, "loading was cancelled");
  };
  const exec::WeightSource source = [&](const Node& weight) -> Result<HostBuffer> {
    KEEL_TRY(report());
    progress.done += weight.type.bytes();
    return model.weight(weight);
  };
  Result<exec::TensorStore> weights = exec::load_weights(plan, list_.devices, source, weights_);
  KEEL_TRY(model.file().verify());
  KEEL_TRY(weights.status());
  KEEL_TRY(report());
  weights_ = *std::move(weights);
  return {};
}

/// A model that overflows its fastest device is slower for it, which nobody has asked for.
void Placement::announce(const LayerSplit& split) const {
  if (loaded_split_ || !splitter_.fills() || split.front() == split.back()) return;
  std::vector<std::string> parts;
  for (std::size_t device = 0; device < list_.listed; ++device) {
    const std::string layers = describe_layers(split, device);
    if (!layers.empty()) parts.push_back(fmt::format("{} has {}", list_.label(device), layers));
  }
  log_message(LogLevel::kInfo, "splitting the layers: " + join(parts, "; "));
}

Result<exec::Executor> Placement::instantiate(const models::Model& model, const Proposal& proposal,
                                              const ProgressCallback& progress) {
  announce(proposal.split);
  LayerSplit split = proposal.split;  // Copied first, so that nothing can fail between loading and noting it.
  KEEL_TRY(load_weights(model, proposal.plan, progress));
  loaded_split_ = std::move(split);
  KEEL_ASSIGN(const exec::TensorStore state, exec::allocate_state(proposal.plan, list_.devices));
  return exec::Executor::create(proposal.plan, list_.devices, weights_, state);
}

}  // namespace keel::engine
