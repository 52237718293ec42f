#include "scheduler/speculation/model_drafter.h"

#include <algorithm>
#include <cmath>

#include "keel/base/cause.h"
#include "runtime/draft_model.h"

namespace keel::engine {
namespace {

/// A head reads the model's hidden states once this many have come.
constexpr std::int32_t kHeadBatchTokens = 64;

/// The rows of a sequence's ring. It also holds those of a draft, which the head cannot read yet.
std::int64_t ring_rows(const ContextOptions& options) {
  return kHeadBatchTokens + options.speculation.max_tokens + 3;
}

}  // namespace

Result<std::unique_ptr<ModelDrafter>> ModelDrafter::create(const Model& model, const ContextOptions& target,
                                                           std::int32_t target_vocab_size,
                                                           const ProgressCallback& progress) {
  ContextOptions options = context_of_drafter(model, target);
  auto decoder = Decoder::create(model, options, Paging::kShared, progress);
  if (decoder.status().cause() == Cause::kContextTooLarge) {
    options.length = decoder.status().suggestion();
    decoder = Decoder::create(model, options, Paging::kShared, progress);
  }
  KEEL_TRY(decoder.status());
  HostBuffer hidden;
  if (const models::ModelSpec& spec = (*decoder)->model().model.spec(); spec.is_prediction_head) {
    KEEL_ASSIGN(hidden, HostBuffer::allocate(bytes_of(
                            DType::kF32, options.sequences * (ring_rows(options) + 1) * spec.hidden_size)));
  }
  return std::make_unique<ModelDrafter>(*std::move(decoder), target_vocab_size, std::move(hidden));
}

ModelDrafter::ModelDrafter(std::unique_ptr<Decoder> decoder, std::int32_t target_vocab_size,
                           HostBuffer hidden)
    : decoder_(std::move(decoder)),
      vocab_size_(std::min(target_vocab_size, decoder_->model().info.vocab_size)),
      hidden_(std::move(hidden)),
      slots_(static_cast<std::size_t>(decoder_->options().sequences)) {
  batch_.reserve(slots_.size() + kCatchUpTokens + SpeculationOptions::kMostTokens);
  positions_.reserve(batch_.capacity());
  if (!is_head()) return;
  const auto row_size = static_cast<std::size_t>(decoder_->model().model.spec().hidden_size);
  const std::size_t ring_size = row_size * static_cast<std::size_t>(ring_rows(decoder_->options()));
  auto* next = reinterpret_cast<float*>(hidden_.mutable_data());
  for (Slot& slot : slots_) {
    slot.rows = HiddenRows({next, ring_size}, row_size);
    slot.own_hidden = {next + ring_size, row_size};
    next += ring_size + row_size;
  }
}

float ModelDrafter::expected_chance(std::size_t level) const {
  return (static_cast<float>(level) + 0.5F) / kConfidenceLevels;
}

void ModelDrafter::start(const Request& request, std::int32_t tokens) {
  Slot& slot = slots_[request.sequence];
  const CacheManager::Match match =
      cache().match(request.scope, std::span(request.task.tokens()).first(static_cast<std::size_t>(tokens)));
  // A few rows of zeros do less harm than a forgotten prompt.
  const bool skips = is_head() && tokens - match.point.position > kHeadBatchTokens;
  const CacheScope alone{.owner = ~request.number};
  cache().resume(request.sequence, skips ? alone : request.scope, skips ? cache().match(alone, {}) : match,
                 request.number);
  slot.request = &request;
  slot.offset = skips ? tokens : 0;
  slot.rows.clear();
}

void ModelDrafter::release(const Request& request) {
  if (std::exchange(slots_[request.sequence].request, nullptr) == nullptr) return;
  if (request.scope.keeps()) cache().checkpoint(request.sequence, CheckpointKind::kTurn);
  cache().release(request.sequence);
  if (const std::optional<std::uint64_t> bytes = decoder_->options().cache_bytes) cache().trim(*bytes);
}

bool ModelDrafter::reserve(const Request& request, std::int32_t end, std::int64_t& free_pages) {
  const std::int32_t size = end - slots_[request.sequence].offset;
  const std::int64_t pages = cache().pages_needed(request.sequence, size);
  if (size > decoder_->options().length || pages > free_pages) return false;
  free_pages -= pages;
  return true;
}

void ModelDrafter::add(const Request& request, std::int32_t position, Token token, bool wants_logits) {
  batch_.push_back({token < vocab_size_ ? token : 0, request.sequence, wants_logits});
  positions_.push_back(position);
}

void ModelDrafter::add_known(const Request& request, std::int32_t end) {
  for (std::int32_t at = position(request); at < end; ++at)
    add(request, at, request.task.tokens()[at], false);
}

Status ModelDrafter::observe(const Request& request, std::int32_t position, std::span<const float> hidden) {
  if (!is_head()) return {};
  Slot& slot = slots_[request.sequence];
  if (slot.request == nullptr || position > slot.rows.end()) start(request, position);
  slot.rows.put(position, hidden);
  // The last known token is left for the next draft, which needs its logits.
  const auto end = std::min(position + 2, static_cast<std::int32_t>(request.task.tokens().size()) - 1);
  if (end - this->position(request) < kHeadBatchTokens) return {};
  if (std::int64_t free_pages = cache().pages_available(); !reserve(request, end, free_pages)) {
    release(request);
    return {};
  }
  add_known(request, end);
  return decode();
}

Result<bool> ModelDrafter::extend(std::span<Draft* const> drafts) {
  for (const Draft* draft : drafts) {
    const Request& request = *draft->request;
    if (slots_[request.sequence].request == nullptr && !is_head())
      start(request, static_cast<std::int32_t>(request.task.tokens().size()) - 1);
  }
  std::int64_t free_pages = cache().pages_available();
  std::int32_t known_left = kCatchUpTokens;
  for (Draft* draft : drafts) {
    const Request& request = *draft->request;
    Slot& slot = slots_[request.sequence];
    if (slot.request == nullptr) continue;
    const auto last = static_cast<std::int32_t>(request.task.tokens().size()) - 1;
    const std::int32_t known = std::clamp(last - position(request), 0, known_left);
    const std::int32_t next = position(request) + known;
    if (!reserve(request, next + 1, free_pages)) continue;
    add_known(request, next);
    known_left -= known;
    if (next != last + draft->size || drafted_ == cache().layout().most_drafted()) continue;
    // The last known token is taken back too, so that a step that is repeated finds it uncomputed.
    if (draft->size == 0) cache().begin_draft(request.sequence, last - slot.offset);
    add(request, next, draft->size == 0 ? request.task.tokens().back() : draft->tokens[draft->size - 1],
        true);
    slot.draft = draft;
    ++drafted_;
  }
  const bool is_usual =
      kCatchUpTokens - known_left <= std::ssize(drafts) * (decoder_->options().speculation.max_tokens + 1);
  KEEL_TRY(decode());
  return is_usual;
}

void ModelDrafter::finish() {
  for (Slot& slot : slots_) {
    if (std::exchange(slot.draft, nullptr) == nullptr) continue;
    cache().end_draft(slot.request->sequence,
                      static_cast<std::int32_t>(slot.request->task.tokens().size()) - 1 - slot.offset);
  }
  drafted_ = 0;
}

void ModelDrafter::guess(Draft& draft, std::span<const float> logits) const {
  constexpr float kNegligible = -12;  // A token that far behind adds nothing that the levels could show.
  logits = logits.first(static_cast<std::size_t>(vocab_size_));
  const auto best = std::ranges::max_element(logits);
  float total = 0;
  for (const float logit : logits) {
    if (logit - *best > kNegligible) total += std::exp(logit - *best);
  }
  draft.push(static_cast<Token>(best - logits.begin()),
             std::min(static_cast<std::size_t>(kConfidenceLevels / total), kConfidenceLevels - 1));
}

Status ModelDrafter::decode() {
  if (batch_.empty()) return {};
  const LogitsCallback on_logits = [this](std::size_t item, std::span<const float> logits) {
    guess(*slots_[batch_[item].sequence].draft, logits);
    return Status();
  };
  const Decoder::HiddenStates hidden = {.fill =
                                            [this](std::size_t item, std::span<float> row) {
                                              const Slot& slot = slots_[batch_[item].sequence];
                                              if (positions_[item] < std::ssize(slot.request->task.tokens()))
                                                return slot.rows.get(positions_[item] - 1, row);
                                              std::ranges::copy(slot.own_hidden, row.begin());
                                            },
                                        .take =
                                            [this](std::size_t item, std::span<const float> row) {
                                              std::ranges::copy(
                                                  row, slots_[batch_[item].sequence].own_hidden.begin());
                                            }};
  const Decoder::CheckpointRule checkpoints = [this](std::int32_t sequence, std::int32_t position) {
    const Request& request = *slots_[sequence].request;
    return request.scope.keeps() ? request.checkpoints.due_at(cache().layout().spec, position) : std::nullopt;
  };
  const ProgressCallback no_progress;
  Decoder::Call call{.batch = batch_,
                     .on_logits = on_logits,
                     .progress = no_progress,
                     .checkpoints = checkpoints,
                     .hidden = &hidden};
  Status outcome = decoder_->with_devices(
      no_progress, [] { return 0; }, [&](bool /*is_fresh*/) { return decoder_->decode(call); });
  batch_.clear();
  positions_.clear();
  return outcome;
}

}  // namespace keel::engine
