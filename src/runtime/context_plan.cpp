#include "runtime/context_plan.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/strings.h"
#include "device/memory_budget.h"
#include "keel/base/cause.h"
#include "keel/base/log.h"
#include "runtime/drafter_choice.h"
#include "runtime/micro_batch.h"
#include "runtime/packed_plan.h"

namespace keel::engine {
namespace {

constexpr std::int32_t kMaxSequences = 1 << 16;
/// With fewer rows of logits in a pass, a generator would score prompts much more slowly than it reads them.
constexpr std::int32_t kLogitsForScoring = 16;
constexpr std::int64_t kMaxPassTokens = 1 << 16;

std::int64_t max_length(std::int32_t sequences) { return kMaxPages / sequences * kPageSlots; }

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
  if (options.sequences > kMaxSequences || options.length > max_length(options.sequences)) {
    return error(StatusCode::kOutOfRange,
                 "{} sequences of {} tokens are too many: a context holds at most {} sequences and {} tokens",
                 options.sequences, options.length, kMaxSequences, max_length(1));
  }
  return {};
}

Status check_cache_type(const ModelState& model, DType dtype) {
  if (dtype != DType::kF16 && dtype != DType::kQ8_0)
    return {StatusCode::kInvalidArgument, "key_type and value_type must be F16 or Q8_0"};
  std::int64_t head_size = 0;
  const auto check = [&](std::int64_t size) {
    head_size = size % info(dtype).block_size == 0 ? head_size : size;
  };
  for (const models::LayerSpec& layer : model.model.spec().layers) {
    if (const auto* attention = layer.find<models::AttentionSpec>()) check(attention->head_size);
    if (const auto* latent = layer.find<models::LatentAttentionSpec>()) {
      check(latent->kv_rank);
      check(latent->kv_rank + latent->rotated_size);
    }
  }
  if (head_size == 0) return {};
  return error(
      StatusCode::kUnsupported,
      "a {} KV cache needs a head size that is a multiple of {}, and this model's is {}. Use an F16 cache.",
      info(dtype).name, info(dtype).block_size, head_size);
}

Result<ContextPlan> build_graphs(const models::Model& model, const CacheLayout& layout) {
  const ContextOptions& options = layout.options;
  KEEL_ASSIGN(models::ForwardPass pass,
              model.forward_pass(layout.capacity(options.pass_tokens, options.pass_logits)));
  std::vector<Graph> graphs = {pass.graph};
  if (options.pass_tokens > 1) {
    KEEL_ASSIGN(graphs.front(), model.graph(layout.capacity(1, 1)));
    graphs.push_back(pass.graph);
  }
  return ContextPlan{layout, std::move(pass), std::move(graphs)};
}

Result<CacheLayout> least_layout(const models::Model& model, ContextOptions options, Paging paging,
                                 std::int32_t length) {
  options.length = length;
  options.pass_tokens = static_cast<std::int32_t>(std::min(
      {std::int64_t{options.pass_tokens}, std::int64_t{length} * options.sequences, kMaxPassTokens}));
  options.pass_logits = std::min(options.pass_logits, options.pass_tokens);
  if (paging == Paging::kShared)
    options.pass_logits = std::min(options.pass_logits, std::max(options.sequences, kLogitsForScoring));
  options.speculation.types = "none";
  KEEL_ASSIGN(
      const models::ForwardPass smallest,
      model.forward_pass({.length = length, .key_type = options.key_type, .value_type = options.value_type}));
  CacheLayout layout{CacheSpec::of(smallest), std::move(options), paging};
  if (model.is_prediction_head()) layout.hidden_rows = models::Dimension::kOutputs;
  layout.pools = layout.least_pools();
  return layout;
}

/// Proposes a place for the layout, with its pools multiplied by `factor`.
Result<ContextPlan> try_layout(ModelState& model, CacheLayout layout, double factor = 1) {
  for (std::int64_t& units : layout.pools.values)
    units = std::min(static_cast<std::int64_t>(static_cast<double>(units) * factor), kMaxPages);
  KEEL_ASSIGN(ContextPlan plan, build_graphs(model.model, layout));
  const std::uint64_t host_bytes =
      MicroBatch::host_bytes(layout, plan.pass, model.model.spec()) +
      bytes_of(DType::kF32, std::int64_t{layout.draft_rows} * model.info.vocab_size);
  KEEL_ASSIGN(plan.proposal, model.placement.propose(plan.graphs, plan.pass.layer_starts, host_bytes));
  return plan;
}

/// Tries one context at several lengths.
struct LengthSearch {
  ModelState& model;
  const ContextOptions& options;
  Paging paging;
  double pool_factor = 1;

  Result<ContextPlan> operator()(std::int32_t length) const {
    KEEL_ASSIGN(const CacheLayout layout, least_layout(model.model, options, paging, length));
    return try_layout(model, layout, pool_factor);
  }
};

/// A round length a little below the longest, since free memory changes from moment to moment.
std::int32_t with_margin(std::int32_t longest) {
  const std::int32_t length = longest - longest / 16;
  return length < 256 ? length : length / 256 * 256;
}

/// A length below `too_long` that has been seen to fit, and is nearly the longest that does; or 0.
Result<std::int32_t> length_that_fits(const LengthSearch& try_length, std::int32_t too_long) {
  std::int32_t fitting = 0;
  for (std::int32_t next = 1; next < too_long && too_long - fitting > fitting / 128;) {
    KEEL_ASSIGN(const ContextPlan candidate, try_length(next));
    (candidate.proposal.fits() ? fitting : too_long) = next;
    next = fitting + std::max((too_long - fitting) / 2, 1);
  }
  if (fitting == 0) return 0;
  // Less may not fit: a device can decline a large cache, and take a smaller one.
  KEEL_ASSIGN(const ContextPlan rounded, try_length(with_margin(fitting)));
  return rounded.proposal.fits() ? with_margin(fitting) : fitting;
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
        name_devices(list, shortage), candidate.layout.options.length, format_bytes(needed.total()),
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

/// The context with the least pools, at the length that was asked for or else at the longest whose pools
/// would also fit if they were multiplied by `pool_factor`.
Result<ContextPlan> settle_length(ModelState& model, const ContextOptions& options, Paging paging,
                                  double pool_factor) {
  const auto own_length = static_cast<std::int32_t>(
      std::min<std::int64_t>(model.info.context_length, max_length(options.sequences)));
  const std::int32_t wanted = options.length > 0 ? options.length : own_length;

  const bool leaves_room = options.length == 0 && pool_factor > 1;
  const LengthSearch exact{model, options, paging};
  const LengthSearch search{model, options, paging, leaves_room ? pool_factor : 1};
  const DeviceList& list = model.placement.list();
  KEEL_ASSIGN(ContextPlan whole, search(wanted));
  if (whole.proposal.fits()) return leaves_room ? exact(wanted) : std::move(whole);
  KEEL_ASSIGN(std::int32_t fitting, length_that_fits(search, wanted));
  if (options.length > 0) return out_of_memory(list, whole, fitting);

  const std::int32_t length = std::clamp(fitting, std::min(options.min_length, wanted), wanted);
  KEEL_ASSIGN(ContextPlan shrunk, exact(length));
  if (!shrunk.proposal.fits()) {
    KEEL_ASSIGN(fitting, leaves_room ? length_that_fits(exact, length) : fitting);
    return out_of_memory(list, shrunk, fitting);
  }
  if (length == wanted) return shrunk;
  const plan::Shortage& tightest = whole.proposal.shortages.front();
  log_message(LogLevel::kWarning,
              fmt::format("shrinking the context from the model's {} tokens to {}, to fit the {} free on {}",
                          wanted, length, format_bytes(tightest.free), name_devices(list, tightest)));
  return shrunk;
}

/// A larger cache is worth nothing if it pushes weights or ops to a slower device. The ranks of a job must
/// decide alike, and know only their own fallbacks.
bool fits_in_place(const ModelState& model, const Proposal& larger, const Proposal& least) {
  return larger.fits() && larger.split == least.split && larger.shares == least.shares &&
         larger.cpu_expert_layers == least.cpu_expert_layers &&
         (larger.plan.borrowing || !least.plan.borrowing) &&
         (model.job || larger.plan.fallbacks.size() == least.plan.fallbacks.size());
}

/// For a model whose experts fit on no device. They stay in the file, and the CPU caches as many as the
/// context leaves room for.
Result<ContextPlan> stream_experts(ModelState& model, const ContextOptions& options, Paging paging) {
  constexpr double kPoolFactor =
      8;  // Memory is worth more to the experts than to a length that nobody has asked for.
  constexpr std::uint64_t kLeastReadingBytes = std::uint64_t{64} << 20;
  constexpr std::uint64_t kMostReadingBytes = std::uint64_t{1} << 30;
  const DeviceList& list = model.placement.list();
  const std::uint64_t free = list.devices[list.first_cpu()].pool_free();
  ExpertStreaming streaming{.reading_bytes = std::clamp(free / 10, kLeastReadingBytes, kMostReadingBytes)};
  model.placement.set_streaming(streaming);
  KEEL_ASSIGN(ContextPlan plan, settle_length(model, options, paging, kPoolFactor));
  for (std::int64_t parts = 2; parts < 2 * model.model.spec().first<models::ExpertsSpec>()->count;
       parts *= 2) {
    const double step = 1 / static_cast<double>(parts);
    model.placement.set_streaming(ExpertStreaming{streaming.kept_share + step, streaming.reading_bytes});
    KEEL_ASSIGN(ContextPlan larger, try_layout(model, plan.layout));
    if (!fits_in_place(model, larger.proposal, plan.proposal)) continue;
    streaming.kept_share += step;
    plan = std::move(larger);
  }
  model.placement.set_streaming(streaming);
  return plan;
}

/// The context with the least pools.
Result<ContextPlan> settle_memory(ModelState& model, const ContextOptions& options, Paging paging) {
  KEEL_TRY(check_trained_length(model, options.length));
  const bool may_stream = model.placement.may_stream() &&
                          model.model.spec().first<models::ExpertsSpec>() != nullptr &&
                          !model.model.is_prediction_head();
  if (may_stream) model.placement.set_streaming(std::nullopt);
  // A length that nobody has asked for leaves a quarter of the free memory to the rest of the machine.
  Result<ContextPlan> plan = settle_length(model, options, paging, paging == Paging::kShared ? 4.0 / 3 : 1);
  if (!may_stream || plan.status().code() != StatusCode::kOutOfMemory) return plan;
  return stream_experts(model, options, paging);
}

/// Grows the pools towards `largest` for as long as they would also fit if all of them were multiplied by
/// `total_factor`, and what is added by `added_factor`.
Result<ContextPlan> grow_towards(ModelState& model, ContextPlan plan, const PoolSizes& largest,
                                 double total_factor, double added_factor) {
  if (largest == plan.layout.pools) return plan;
  const auto with_share = [&](double share) {
    CacheLayout layout = plan.layout;
    for (const CacheKind kind : models::kCacheKinds)
      layout.pools[kind] +=
          static_cast<std::int64_t>(static_cast<double>(largest[kind] - layout.pools[kind]) * share);
    return layout;
  };
  const auto least_bytes = static_cast<double>(plan.layout.bytes());
  const double most_added = std::max(static_cast<double>(with_share(1).bytes()) - least_bytes, 1.0);
  // Bisects the ratio of the sizes, which may be large, until it is within a twentieth.
  const auto bytes_at = [&](double share) { return least_bytes + share * most_added; };
  double fitting = 0;
  for (double too_much = 1, next = 1;;) {
    KEEL_ASSIGN(const ContextPlan inflated, try_layout(model, with_share(next * added_factor), total_factor));
    (fits_in_place(model, inflated.proposal, plan.proposal) ? fitting : too_much) = next;
    if (bytes_at(too_much) <= 1.05 * bytes_at(fitting)) break;
    next = (std::sqrt(bytes_at(fitting) * bytes_at(too_much)) - least_bytes) / most_added;
  }
  if (fitting == 0) return plan;
  KEEL_ASSIGN(ContextPlan grown, try_layout(model, with_share(fitting)));
  return fits_in_place(model, grown.proposal, plan.proposal) ? std::move(grown) : std::move(plan);
}

/// Adds the logits and the recurrent states of drafts. Speculation changes only the speed, so it takes only
/// memory that is left over, and gives up first its MTP head and then its other drafters.
Result<ContextPlan> add_drafts(ModelState& model, ContextPlan plan, const ContextOptions& options) {
  KEEL_ASSIGN(DrafterChoice drafters, DrafterChoice::parse(options.speculation.types));
  if (plan.layout.paging != Paging::kShared || !drafters.any() || plan.layout.options.pass_tokens == 1)
    return plan;
  CacheLayout layout = plan.layout;
  // Several answers share the rows of two drafts. With more, a pass is bound by arithmetic anyway.
  layout.draft_rows = options.speculation.max_tokens * std::min(options.sequences, 2);
  layout.options.pass_logits =
      std::min({options.pass_logits, layout.options.pass_tokens,
                std::max(options.sequences + layout.draft_rows, layout.options.pass_logits)});
  if (layout.spec.has(CacheKind::kRecurrent))
    layout.draft_states = std::min(layout.draft_rows, CacheLayout::kMostDraftStates);
  layout.pools[CacheKind::kRecurrent] += layout.draft_states;
  do {
    layout.options.speculation.types = drafters.to_string();
    layout.hidden_rows = drafters.mtp ? models::Dimension::kTokens : plan.layout.hidden_rows;
    KEEL_ASSIGN(ContextPlan drafting, try_layout(model, layout));
    if (fits_in_place(model, drafting.proposal, plan.proposal)) return drafting;
    log_message(LogLevel::kInfo, drafters.mtp ? "there is no memory left to draft with the MTP head"
                                              : "there is no memory left for speculation");
  } while (std::exchange(drafters.mtp, false) && drafters.any());
  return plan;
}

/// Adds room for a few checkpoints, and then for drafts, if it fits. Then the pools grow to at most half of
/// the memory that is free for them. Cached pages are useless without their checkpoints, so those may also
/// take a third of what is left.
Result<ContextPlan> grow_pools(ModelState& model, ContextPlan plan, const ContextOptions& options) {
  CacheLayout layout = plan.layout;
  layout.pools = layout.usual_pools();
  if (layout.pools != plan.layout.pools) {
    KEEL_ASSIGN(ContextPlan usual, try_layout(model, layout));
    if (!fits_in_place(model, usual.proposal, plan.proposal))
      return add_drafts(model, std::move(plan), options);
    plan = std::move(usual);
  }
  KEEL_ASSIGN(plan, add_drafts(model, std::move(plan), options));
  PoolSizes largest = plan.layout.largest_pools();
  KEEL_ASSIGN(plan, grow_towards(model, std::move(plan), largest, 2, 1));
  largest[CacheKind::kFull] = plan.layout.pools[CacheKind::kFull];
  return grow_towards(model, std::move(plan), largest, 1, 3);
}

}  // namespace

std::string name_devices(const DeviceList& list, const plan::Shortage& shortage) {
  if (!shortage.place.empty()) return shortage.place;
  std::vector<std::string> labels;
  labels.reserve(shortage.devices.size());
  for (const std::size_t device : shortage.devices) labels.push_back(list.label(device));
  return join(labels, " and ") + (labels.size() > 1 ? ", which share their memory" : "");
}

Status check_trained_length(const ModelState& model, std::int32_t length) {
  const std::int32_t trained = model.info.context_length;
  if (length <= trained) return {};
  if (const std::string& cause = model.model.spec().short_context_cause; !cause.empty())
    return error(StatusCode::kOutOfRange, "a context of {} tokens is too long. {}", length, cause);
  if (model.model.spec().context_is_hard_limit) {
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

Result<ContextPlan> outline_context(const models::Model& model, ContextOptions options, Paging paging,
                                    std::int32_t length) {
  KEEL_ASSIGN(const CacheLayout layout, least_layout(model, std::move(options), paging, length));
  return build_graphs(model, layout);
}

Result<ContextPlan> plan_context(ModelState& model, const ContextOptions& options, Paging paging) {
  if (paging == Paging::kPacked) return plan_packed_passes(model, options);
  KEEL_TRY(model.model.check_generates());
  KEEL_TRY(validate(options));
  KEEL_TRY(check_cache_type(model, options.key_type));
  KEEL_TRY(check_cache_type(model, options.value_type));
  ContextOptions settled = options;
  if (paging == Paging::kShared) {
    KEEL_ASSIGN(settled.speculation, settle_speculation(model, options.speculation));
  }
  KEEL_ASSIGN(ContextPlan least, settle_memory(model, settled, paging));
  return grow_pools(model, std::move(least), settled);
}

Result<std::uint64_t> usual_cache_bytes(const Model& model, const ContextOptions& options) {
  constexpr std::uint64_t kMostBytes = std::uint64_t{8} << 30;
  constexpr std::uint64_t kMostUnits = 2048;
  const std::int32_t length = options.length > 0 ? options.length : model.info().context_length;
  KEEL_ASSIGN(const models::ForwardPass pass, ModelState::of(model).model.forward_pass({.length = length}));
  std::uint64_t unit_bytes = 0;
  const CacheSpec spec = CacheSpec::of(pass);
  for (const std::uint64_t bytes : spec.unit_bytes.values) unit_bytes += bytes;
  return std::min(unit_bytes, kMostBytes / kMostUnits) * kMostUnits;
}

}  // namespace keel::engine
