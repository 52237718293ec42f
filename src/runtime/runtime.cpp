#include "runtime/runtime.h"

#include "runtime/context_plan.h"

namespace keel::engine {

Result<std::unique_ptr<Runtime>> Runtime::create(ModelState& model, const ContextOptions& options,
                                                 const ProgressCallback& progress) {
  KEEL_ASSIGN(const ContextPlan plan, plan_context(model, options));
  KEEL_ASSIGN(Placement::Instance instance,
              model.placement.instantiate(model.model, plan.proposal, progress));
  std::vector<MicroBatch> micro_batches;
  while (micro_batches.size() < plan.proposal.plan.depth) {
    KEEL_ASSIGN(MicroBatch micro_batch, MicroBatch::create(plan.options, model.info.vocab_size,
                                                           model.model.hyperparameters().window.size));
    micro_batches.push_back(std::move(micro_batch));
  }
  return std::make_unique<Runtime>(Runtime{plan.options, model.placement.list().devices,
                                           std::move(instance.state), std::move(instance.runner),
                                           std::move(micro_batches)});
}

Status Runtime::copy_slots(std::int64_t from, std::int64_t to, std::int64_t count) const {
  std::map<std::size_t, Queue> queues;
  for (const auto& [place, tensor] : cache) {
    const std::size_t device = place.first;
    if (!queues.contains(device)) {
      KEEL_ASSIGN(Queue queue, devices[device].make_queue());
      queues.emplace(device, std::move(queue));
    }
    TensorType run = tensor.type();
    const std::size_t slot_bytes = run.bytes() / static_cast<std::size_t>(run.shape[0]);
    run.shape[0] = count;
    KEEL_ASSIGN(const Tensor source, tensor.view(run, static_cast<std::size_t>(from) * slot_bytes));
    KEEL_ASSIGN(const Tensor destination, tensor.view(run, static_cast<std::size_t>(to) * slot_bytes));
    queues.at(device).copy(source, destination);
  }
  for (auto& entry : queues) KEEL_TRY(entry.second.finish());
  return {};
}

}  // namespace keel::engine
