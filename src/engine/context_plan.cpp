#include "engine/context_plan.h"

#include <algorithm>

#include "base/errors.h"
#include "engine/cache_layout.h"
#include "keel/base/log.h"

namespace keel::engine {
namespace {

constexpr std::int32_t kMaxSequences = 1 << 16;
constexpr std::int64_t kMaxPassTokens = 1 << 16;

Status validate(const ContextOptions& options) {
  if (options.length < 0) {
    return error(StatusCode::kInvalidArgument, "length must not be negative, but is {}", options.length);
  }
  for (const auto& [name, value] : {std::pair{"min_length", options.min_length},
                                    {"sequences", options.sequences},
                                    {"pass_tokens", options.pass_tokens},
                                    {"pass_logits", options.pass_logits}}) {
    if (value < 1)
      return error(StatusCode::kInvalidArgument, "{} must be at least 1, but is {}", name, value);
  }
  if (options.sequences > kMaxSequences || options.length > CacheLayout::max_length(options.sequences)) {
    return error(StatusCode::kOutOfRange,
                 "{} sequences of {} tokens are too many: a context holds at most {} sequences and {} tokens",
                 options.sequences, options.length, kMaxSequences, CacheLayout::kMaxSlots);
  }
  return {};
}

struct Candidate {
  ContextPlan plan;
  Budget budget;
};

Result<Candidate> try_length(const ModelState& model, ContextOptions options, std::int32_t length) {
  options.length = length;
  options.pass_tokens = static_cast<std::int32_t>(std::min(
      {std::int64_t{options.pass_tokens}, std::int64_t{length} * options.sequences, kMaxPassTokens}));
  options.pass_logits = std::min(options.pass_logits, options.pass_tokens);
  const std::int64_t slots = CacheLayout(length, options.sequences).slots();

  std::vector<Graph> graphs;
  KEEL_ASSIGN(Graph single, model.model.graph({1, 1, slots}));
  graphs.push_back(std::move(single));
  if (options.pass_tokens > 1) {
    KEEL_ASSIGN(Graph full, model.model.graph({options.pass_tokens, options.pass_logits, slots}));
    graphs.push_back(std::move(full));
  }
  KEEL_ASSIGN(Budget budget, model.placement.budget(graphs));
  return Candidate{{options, std::move(graphs)}, std::move(budget)};
}

/// The longest context below `too_long` that fits, or 0.
Result<std::int32_t> longest_that_fits(const ModelState& model, const ContextOptions& options,
                                       std::int32_t too_long) {
  std::int32_t fitting = 0;
  while (too_long - fitting > 1) {
    const std::int32_t middle = fitting + (too_long - fitting) / 2;
    KEEL_ASSIGN(const Candidate candidate, try_length(model, options, middle));
    (candidate.budget.fits() ? fitting : too_long) = middle;
  }
  return fitting;
}

/// A round length a little below the longest, since free memory changes from moment to moment.
std::int32_t with_margin(std::int32_t longest) {
  const std::int32_t length = longest - longest / 16;
  return length < 256 ? length : length / 256 * 256;
}

Status out_of_memory(const Candidate& candidate, std::int32_t longest) {
  const auto& [device, needed, free] = candidate.budget;
  const std::string remedy =
      longest > 0 ? fmt::format("A context size of {} would fit (--ctx-size {}).", with_margin(longest),
                                with_margin(longest))
                  : "No context size would fit: use a smaller model or quantization, or free some memory.";
  return error(
      StatusCode::kOutOfMemory,
      "{}: out of memory: a context of {} tokens needs {} (weights {}, KV cache {}, scratch {}), and "
      "{} is free, so {} is missing. {}",
      device, candidate.plan.options.length, format_bytes(needed.total()),
      needed.weights > 0 ? format_bytes(needed.weights) : "already loaded", format_bytes(needed.state),
      format_bytes(needed.arena), format_bytes(free), format_bytes(needed.total() - free), remedy);
}

Status check_trained_length(const ModelState& model, std::int32_t length) {
  const std::int32_t trained = model.info.context_length;
  if (length <= trained) return {};
  if (model.model.hyperparameters().context_is_hard_limit) {
    return error(StatusCode::kOutOfRange,
                 "a context of {} tokens is beyond the {} positions that this {} model has learned. Use a "
                 "context size of at most {}.",
                 length, trained, model.info.architecture, trained);
  }
  log_message(LogLevel::kWarning,
              fmt::format("the context of {} tokens is longer than the {} that the model was trained for",
                          length, trained));
  return {};
}

}  // namespace

Result<ContextPlan> plan_context(const ModelState& model, const ContextOptions& options) {
  KEEL_TRY(validate(options));
  const auto own_length = static_cast<std::int32_t>(
      std::min<std::int64_t>(model.info.context_length, CacheLayout::max_length(options.sequences)));
  const std::int32_t wanted = options.length > 0 ? options.length : own_length;
  KEEL_TRY(check_trained_length(model, wanted));

  KEEL_ASSIGN(Candidate whole, try_length(model, options, wanted));
  if (whole.budget.fits()) return std::move(whole.plan);
  KEEL_ASSIGN(const std::int32_t longest, longest_that_fits(model, options, wanted));
  if (options.length > 0) return out_of_memory(whole, longest);

  const std::int32_t length = std::clamp(with_margin(longest), std::min(options.min_length, wanted), wanted);
  KEEL_ASSIGN(Candidate shrunk, try_length(model, options, length));
  if (!shrunk.budget.fits()) return out_of_memory(shrunk, longest);
  log_message(LogLevel::kWarning,
              fmt::format("shrinking the context from the model's {} tokens to {}, to fit the {} free on {}",
                          wanted, length, format_bytes(shrunk.budget.free), shrunk.budget.device));
  return std::move(shrunk.plan);
}

}  // namespace keel::engine
