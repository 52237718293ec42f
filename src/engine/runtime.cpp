#include "engine/runtime.h"

#include "engine/context_plan.h"

namespace keel::engine {

Result<std::unique_ptr<Runtime>> Runtime::create(ModelState& model, const ContextOptions& options,
                                                 const ProgressCallback& progress) {
  KEEL_ASSIGN(const ContextPlan plan, plan_context(model, options));
  KEEL_ASSIGN(auto runner, model.placement.instantiate(model.model, plan.proposal, progress));
  std::vector<Pass> passes;
  while (passes.size() < plan.proposal.plan.depth) {
    KEEL_ASSIGN(Pass pass,
                Pass::create(plan.options, model.info.vocab_size, model.model.hyperparameters().window.size));
    passes.push_back(std::move(pass));
  }
  return std::make_unique<Runtime>(Runtime{plan.options, std::move(runner), std::move(passes)});
}

}  // namespace keel::engine
