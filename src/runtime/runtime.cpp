#include "runtime/runtime.h"

#include <fmt/core.h>

namespace keel::engine {
namespace {

std::string describe_arrangement(std::span<const Device> devices, const plan::Plan& plan) {
  std::string text;
  for (const Device& device : devices) {
    text += device.info().description;
    for (const auto& [name, value] : device.info().properties) {
      if (name != "threads") text += fmt::format(" {}={}", name, value);
    }
    text += '\n';
  }
  for (const plan::Resident& resident : plan.residents)
    text += fmt::format("{} on {}\n", resident.node.name, resident.device);
  return text;
}

}  // namespace

Result<std::unique_ptr<Runtime>> Runtime::create(ModelState& model, const ContextOptions& options,
                                                 Paging paging, const ProgressCallback& progress) {
  KEEL_ASSIGN(const ContextPlan plan, plan_context(model, options, paging));
  KEEL_ASSIGN(Placement::Instance instance,
              model.placement.instantiate(model.model, plan.proposal, progress));
  std::vector<MicroBatch> micro_batches;
  std::optional<PackedBatch> packed_batch;
  if (paging == Paging::kPacked) {
    KEEL_ASSIGN(packed_batch, PackedBatch::create(plan.pass, plan.graphs, model.model.spec().is_causal));
  }
  while (!packed_batch && micro_batches.size() < plan.proposal.plan.depth) {
    KEEL_ASSIGN(MicroBatch micro_batch, MicroBatch::create(plan.layout, plan.pass, model.model.spec()));
    micro_batches.push_back(std::move(micro_batch));
  }
  model.residency.set(model.placement.list(), plan);
  const std::vector<Device>& devices = model.placement.list().devices;
  return std::make_unique<Runtime>(Runtime{
      plan.layout, devices, CacheTensors(plan, instance.state, devices), std::move(instance.runner),
      std::move(micro_batches), describe_arrangement(devices, plan.proposal.plan), std::move(packed_batch)});
}

}  // namespace keel::engine
