#include "runtime/context_plan.h"

#include <algorithm>

#include "base/errors.h"
#include "base/strings.h"
#include "cache/cache_layout.h"
#include "device/memory_budget.h"
#include "keel/base/cause.h"
#include "keel/base/log.h"
#include "runtime/micro_batch.h"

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

Status check_cache_type(const ModelState& model, DType dtype) {
  if (dtype != DType::kF16 && dtype != DType::kQ8_0)
    return {StatusCode::kInvalidArgument, "key_type and value_type must be F16 or Q8_0"};
  const std::int64_t head_size = model.model.hyperparameters().head_size;
  if (head_size % info(dtype).block_size == 0) return {};
  return error(
      StatusCode::kUnsupported,
      "a {} KV cache needs a head size that is a multiple of {}, and this model's is {}. Use an F16 cache.",
      info(dtype).name, info(dtype).block_size, head_size);
}

Result<ContextPlan> try_length(ModelState& model, const ContextOptions& options, std::int32_t length) {
  KEEL_ASSIGN(ContextPlan plan, outline_context(model, options, length));
  KEEL_ASSIGN(plan.proposal, model.placement.propose(
                                 plan.graphs, MicroBatch::host_bytes(plan.options, model.info.vocab_size)));
  return plan;
}

/// A round length a little below the longest, since free memory changes from moment to moment.
std::int32_t with_margin(std::int32_t longest) {
  const std::int32_t length = longest - longest / 16;
  return length < 256 ? length : length / 256 * 256;
}

/// A length below `too_long` that has been seen to fit, and is nearly the longest that does; or 0.
Result<std::int32_t> length_that_fits(ModelState& model, const ContextOptions& options,
                                      std::int32_t too_long) {
  std::int32_t fitting = 0;
  for (std::int32_t next = 1; next < too_long && too_long - fitting > fitting / 128;) {
    KEEL_ASSIGN(const ContextPlan candidate, try_length(model, options, next));
    (candidate.proposal.fits() ? fitting : too_long) = next;
    next = fitting + std::max((too_long - fitting) / 2, 1);
  }
  if (fitting == 0) return 0;
  // Less may not fit: a device can decline a large cache, and take a smaller one.
  KEEL_ASSIGN(const ContextPlan rounded, try_length(model, options, with_margin(fitting)));
  return rounded.proposal.fits() ? with_margin(fitting) : fitting;
}

std::string name_devices(const DeviceList& list, const plan::Shortage& shortage) {
  if (!shortage.place.empty()) return shortage.place;
  std::vector<std::string> labels;
  labels.reserve(shortage.devices.size());
  for (const std::size_t device : shortage.devices) labels.push_back(list.label(device));
  return join(labels, " and ") + (labels.size() > 1 ? ", which share their memory" : "");
}

Status out_of_memory(const DeviceList& list, const ContextPlan& candidate, std::int32_t fitting) {
  std::string message;
  for (const plan::Shortage& shortage : candidate.proposal.shortages) {
    const plan::Footprint& needed = shortage.needed;
    const bool is_on_host =
        shortage.place.empty() && list.devices[shortage.devices.front()].info().memory_pool == "host";
    const std::uint64_t under_ulimit = is_on_host ? detail::address_space_missing(needed.total()) : 0;
    const std::string missing =
        under_ulimit >= shortage.missing()
            ? fmt::format("{} is missing under ulimit -v or -d, with what threads and libraries take",
                          format_bytes(under_ulimit))
            : format_bytes(shortage.missing()) + " is missing";
    message += fmt::format(
        "{}: out of memory: a context of {} tokens needs {} (weights {}, KV cache {}, scratch {}), and "
        "{} is free, so {}. ",
        name_devices(list, shortage), candidate.options.length, format_bytes(needed.total()),
        needed.weights > 0 ? format_bytes(needed.weights) : "already loaded", format_bytes(needed.state),
        format_bytes(needed.arena), format_bytes(shortage.free), missing);
  }
  if (fitting > 0) {
    return error(StatusCode::kOutOfMemory, "{}A context size of {} would fit.", message, fitting)
        .with_cause(Cause::kContextTooLarge, fitting);
  }
  return error(StatusCode::kOutOfMemory,
               "{}No context size would fit: use a smaller model or quantization, give layers to another "
               "device, or free some memory.",
               message);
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

Result<ContextPlan> outline_context(const ModelState& model, ContextOptions options, std::int32_t length) {
  options.length = length;
  options.pass_tokens = static_cast<std::int32_t>(std::min(
      {std::int64_t{options.pass_tokens}, std::int64_t{length} * options.sequences, kMaxPassTokens}));
  options.pass_logits = std::min(options.pass_logits, options.pass_tokens);
  const std::int64_t slots = CacheLayout(length, options.sequences).slots();

  std::vector<Graph> graphs;
  KEEL_ASSIGN(Graph single, model.model.graph({1, 1, slots, options.key_type, options.value_type, length}));
  graphs.push_back(std::move(single));
  if (options.pass_tokens > 1) {
    KEEL_ASSIGN(Graph full, model.model.graph({options.pass_tokens, options.pass_logits, slots,
                                               options.key_type, options.value_type, length}));
    graphs.push_back(std::move(full));
  }
  return ContextPlan{options, std::move(graphs)};
}

Result<ContextPlan> plan_context(ModelState& model, const ContextOptions& options) {
  KEEL_TRY(validate(options));
  KEEL_TRY(check_cache_type(model, options.key_type));
  KEEL_TRY(check_cache_type(model, options.value_type));
  const auto own_length = static_cast<std::int32_t>(
      std::min<std::int64_t>(model.info.context_length, CacheLayout::max_length(options.sequences)));
  const std::int32_t wanted = options.length > 0 ? options.length : own_length;
  KEEL_TRY(check_trained_length(model, wanted));

  const DeviceList& list = model.placement.list();
  KEEL_ASSIGN(ContextPlan whole, try_length(model, options, wanted));
  if (whole.proposal.fits()) return whole;
  KEEL_ASSIGN(const std::int32_t fitting, length_that_fits(model, options, wanted));
  if (options.length > 0) return out_of_memory(list, whole, fitting);

  const std::int32_t length = std::clamp(fitting, std::min(options.min_length, wanted), wanted);
  KEEL_ASSIGN(ContextPlan shrunk, try_length(model, options, length));
  if (!shrunk.proposal.fits()) return out_of_memory(list, shrunk, fitting);
  const plan::Shortage& tightest = whole.proposal.shortages.front();
  log_message(LogLevel::kWarning,
              fmt::format("shrinking the context from the model's {} tokens to {}, to fit the {} free on {}",
                          wanted, length, format_bytes(tightest.free), name_devices(list, tightest)));
  return shrunk;
}

}  // namespace keel::engine
