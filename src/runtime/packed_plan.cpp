#include "runtime/packed_plan.h"

#include "base/errors.h"
#include "runtime/packed_batch.h"

namespace keel::engine {

Result<ContextPlan> plan_packed_passes(ModelState& model, ContextOptions options) {
  constexpr std::int32_t kMostSlots = 1 << 20;
  if (model.job) return Status(StatusCode::kUnsupported, "embedding does not run in an MPI job");
  const models::ModelSpec& spec = model.model.spec();
  if (options.length < 0 || options.pass_tokens < 1 ||
      std::max(options.length, options.pass_tokens) > kMostSlots) {
    return error(kInvalid, "length must be from 0 to {0} and pass_tokens from 1 to {0}, not {1} and {2}",
                 kMostSlots, options.length, options.pass_tokens);
  }
  if (options.length == 0) {
    const std::int64_t meant =
        spec.embedding && spec.embedding->max_length > 0 ? spec.embedding->max_length : kMostSlots;
    options.length =
        static_cast<std::int32_t>(std::min<std::int64_t>({meant, spec.context_length, kMostSlots}));
  }
  options.pass_tokens = options.pass_logits = TextPacker::slots_for(options.pass_tokens);
  options.speculation.types = "none";

  const CacheLayout layout{.options = options, .paging = Paging::kPacked};
  std::vector<Graph> graphs;
  for (std::int32_t slots = 1; slots < options.pass_tokens; slots = TextPacker::slots_for(slots + 1)) {
    KEEL_ASSIGN(Graph graph, model.model.graph(layout.capacity(slots, slots)));
    graphs.push_back(std::move(graph));
  }
  KEEL_ASSIGN(models::ForwardPass pass,
              model.model.forward_pass(layout.capacity(options.pass_tokens, options.pass_tokens)));
  graphs.push_back(pass.graph);
  ContextPlan plan{layout, std::move(pass), std::move(graphs)};
  KEEL_ASSIGN(plan.proposal, model.placement.propose(plan.graphs, plan.pass.layer_starts,
                                                     PackedBatch::host_bytes(plan.pass)));
  if (plan.proposal.fits()) return plan;
  const plan::Shortage& shortage = plan.proposal.shortages.front();
  return error(
      StatusCode::kOutOfMemory,
      "{}: out of memory: a pass of {} tokens needs {} (weights {}, scratch {}), and {} is free. Use a "
      "smaller model or shorter texts, or free some memory.",
      name_devices(model.placement.list(), shortage), options.pass_tokens,
      format_bytes(shortage.needed.total()),
      shortage.needed.weights > 0 ? format_bytes(shortage.needed.weights) : "already loaded",
      format_bytes(shortage.needed.arena), format_bytes(shortage.free));
}

}  // namespace keel::engine
