// The scheduler's step. scheduler_admission.cpp has how requests get their slots and pages.

#include "scheduler/scheduler.h"

#include <algorithm>

#include "keel/base/cause.h"
#include "keel/base/log.h"

namespace keel::engine {
namespace {

using enum Request::Phase;
using Clock = std::chrono::steady_clock;

/// Short prompts go first, but after this many slices the oldest does.
constexpr int kMostSlicesWithoutOldest = 3;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// A pass reads each weight once, so it needs enough tokens for each to be worth that. With experts, a weight
/// serves only some of the tokens.
PrefillPacer pacer_for(const Decoder& decoder) {
  constexpr std::int64_t kLeastBesideAnswers = 16;
  constexpr std::int64_t kLeastAlone = 64;
  const auto* experts = decoder.model().model.spec().first<models::ExpertsSpec>();
  const std::int64_t sparsity = experts != nullptr ? experts->count / experts->used : 1;
  return {kLeastBesideAnswers, kLeastAlone * sparsity, decoder.options().pass_tokens};
}

}  // namespace

Result<std::unique_ptr<Scheduler>> Scheduler::create(const Model& model, const ContextOptions& options,
                                                     const ProgressCallback& progress) {
  const auto draft_model = Speculator::load_draft_model(model, options.speculation, progress);
  // The other ranks of a job are already on their way into the decoder's creation.
  if (!ModelState::of(model).job) KEEL_TRY(draft_model.status().within("the draft model"));
  KEEL_ASSIGN(auto decoder, Decoder::create(model, options, Paging::kShared, progress));
  KEEL_TRY(draft_model.status().within("the draft model"));
  auto scheduler = std::make_unique<Scheduler>(model, std::move(decoder));
  if (!options.cache_folder.empty()) {
    KEEL_ASSIGN(scheduler->store_, PromptStore::open(*scheduler->decoder_));
  }
  KEEL_ASSIGN(scheduler->speculator_,
              Speculator::create(model, *scheduler->decoder_, options.speculation, *draft_model, progress));
  if (scheduler->speculator_) {
    const std::int64_t rows = scheduler->cache().layout().draft_rows;
    KEEL_ASSIGN(scheduler->draft_logits_,
                HostBuffer::allocate(bytes_of(DType::kF32, rows * model.info().vocab_size)));
  }
  return scheduler;
}

Scheduler::Scheduler(Model model, std::unique_ptr<Decoder> decoder)
    : model_(std::move(model)),
      decoder_(std::move(decoder)),
      pacer_(pacer_for(*decoder_)),
      slots_(options().sequences) {
  prefilling_.reserve(slots_.size());
  answers_.reserve(slots_.size());
  results_.reserve(most_results());
  batch_.reserve(most_results());
  positions_.reserve(most_results());
}

Scheduler::~Scheduler() {
  if (!store_ || running_.empty()) return;
  cancel_if([](const Request& /*request*/) { return true; });
  static_cast<void>(decoder_->if_devices([&] {
    release_ended();
    return Status();
  }));
}

GeneratorStatistics Scheduler::statistics() const {
  const PoolSizes used = cache().used();
  GeneratorStatistics now = totals_;
  now.length = options().length;
  now.cache_capacity_bytes = cache().layout().bytes();
  for (const CacheKind kind : models::kCacheKinds)
    now.cache_used_bytes += cache().layout().spec.unit_bytes[kind] * used[kind];
  return now;
}

Result<std::span<Generated>> Scheduler::step(const ProgressCallback& progress) {
  results_.clear();
  const auto shortest = [&] {
    std::int64_t longest = options().min_length;
    for (const Request& request : running_) {
      if (request.reused && !request.has_ended && fits(request))
        longest = std::max(longest, std::ssize(request.task.tokens()));
    }
    return static_cast<std::int32_t>(longest);
  };
  KEEL_TRY(decoder_->with_devices(progress, shortest, [&](bool is_fresh) {
    if (is_fresh) forget_cache();
    return run_step(progress);
  }));
  return std::span(results_);
}

/// Each request then starts again from its tokens, as after a preemption.
void Scheduler::forget_cache() {
  std::size_t tokens = 0;
  for (Request& request : running_) {
    if (request.phase == kRunning && !request.has_ended) tokens += request.task.tokens().size();
    request.phase = kUnstarted;
    stop(request);
  }
  if (store_) store_->forget_devices();
  if (tokens > 0)
    log_message(LogLevel::kInfo, fmt::format("rebuilding the KV cache from its {} tokens", tokens));
}

Status Scheduler::run_step(const ProgressCallback& progress) {
  release_ended();
  admit();
  KEEL_TRY(start_requests());
  keep_within_pool();
  KEEL_TRY(compute(progress));

  // Nothing fails from here on.
  collect_results();
  for (Request& request : running_) {
    if (!request.has_ended) save(request, PromptStore::Saving::kSoFar);
  }
  release_ended();
  if (options().cache_bytes) cache().trim(*options().cache_bytes);
  return {};
}

/// Reading from the disk holds answers up as computing does, so it takes slices of time too. It takes
/// turns with the prompts that are being computed.
Status Scheduler::restore_prompts(std::int64_t answers) {
  const auto oldest = std::ranges::find(running_, kRestoring, &Request::phase);
  disk_has_turn_ = oldest != running_.end() && !prompts_have_turn_;
  if (!disk_has_turn_ || !pacer_.allows_seconds(answers, PrefillPacer::kSliceSeconds)) return {};
  disk_has_turn_ = false;
  prompts_have_turn_ = true;
  Request& request = *oldest;
  const Clock::time_point start = Clock::now();
  const auto slice =
      std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(PrefillPacer::kSliceSeconds));
  const Result<PromptStore::Restored> restored = guarded([&] {
    return store_->restore(*request.on_disk, *request.restoration, request.reusable(), start + slice);
  });
  pacer_.prefilled(seconds_since(start), answers, 0);
  if (!restored.ok() || *restored == PromptStore::Restored::kDamaged) {
    stop(request);
  } else if (*restored == PromptStore::Restored::kWhole) {
    start_running(request);
  }
  return restored.status();
}

/// Sets the quotas of `prefilling_` for one slice, and returns their sum. It is 0 if the answers go on alone.
std::int64_t Scheduler::share_out_slice(std::int64_t answers) {
  if (prefilling_.empty()) prompts_have_turn_ = false;
  if (prefilling_.empty() || disk_has_turn_) return 0;
  const Request* const oldest = prefilling_.front();
  const bool oldest_is_due = slices_without_oldest_ >= kMostSlicesWithoutOldest;
  std::ranges::sort(prefilling_, {}, [&](const Request* request) {
    return std::tuple(!oldest_is_due || request != oldest, uncomputed(*request), request->number);
  });
  // With one sequence nobody can be kept waiting, and several passes at once keep several devices busy.
  const std::int64_t slice = slots_.size() == 1 ? options().length : pacer_.slice_tokens(answers);
  std::int64_t total = 0;
  for (Request* request : prefilling_) {
    // A part of a longer prompt would only delay the first token of those that end in this slice.
    if (total > 0 && total + uncomputed(*request) > slice) break;
    request->quota = std::min(slice, uncomputed(*request));
    total += request->quota;
  }
  if (!pacer_.allows_tokens(answers, total)) return 0;
  prompts_have_turn_ = false;
  slices_without_oldest_ = oldest->quota > 0 ? 0 : slices_without_oldest_ + 1;
  return total;
}

Status Scheduler::compute(const ProgressCallback& progress) {
  const auto is_answer = [&](const Request& request) { return is_answering(request) && fits(request); };
  KEEL_TRY(restore_prompts(std::ranges::count_if(running_, is_answer)));

  batch_.clear();
  answers_.clear();
  prefilling_.clear();
  for (Request& request : running_) {
    request.quota = 0;
    if (is_answer(request)) {
      answers_.push_back({&request, 0});
    } else if (request.phase == kRunning && fits(request) && uncomputed(request) > 0) {
      prefilling_.push_back(&request);
    }
  }
  const std::int64_t answers = std::ssize(answers_);
  const std::int64_t prefilled = share_out_slice(answers);
  // Beside a prompt, a pass is bound by arithmetic, so a draft would gain nothing.
  if (prefilled == 0) propose_drafts();
  for (const auto& [request, most_drafted] : answers_) {
    batch_.push_back({request->task.tokens().back(), request->sequence, true});
    for (const Token token : request->draft) batch_.push_back({token, request->sequence, true});
  }
  const std::int64_t drafted = std::ssize(batch_) - answers;
  for (const Request* request : prefilling_) {
    const std::vector<Token>& tokens = request->task.tokens();
    const std::int64_t first = cache().position(request->sequence);
    for (std::int64_t at = first; prefilled > 0 && at < first + request->quota; ++at)
      batch_.push_back({tokens[at], request->sequence, at >= request->task.first_needed()});
  }
  if (batch_.empty()) return decoder_->ping();

  const Clock::time_point start = Clock::now();
  if (Status decoded = guarded([&] { return decode_batch(progress); }); !decoded.ok()) {
    for (Request& request : running_) request.looks_again = true;
    drop_drafts();
    // A guess that makes the model overflow must not end an answer that would never have had that token.
    skips_drafts_ = drafted > 0 && decoded.cause() == Cause::kLogitsNotFinite;
    return skips_drafts_ ? Status() : decoded;
  }
  const double seconds = seconds_since(start);
  totals_.computed_tokens += static_cast<std::uint64_t>(answers + prefilled);
  if (prefilled > 0) {
    pacer_.prefilled(seconds, answers, prefilled);
    if (speculator_) speculator_->costs().record_prompt(std::ssize(batch_), seconds);
  } else {
    pacer_.answered(seconds, answers, std::ssize(prefilling_));
    if (speculator_) speculator_->costs().record(std::ssize(batch_), seconds);
  }
  return {};
}

Status Scheduler::decode_batch(const ProgressCallback& progress) {
  positions_.clear();
  for (const BatchItem& item : batch_) {
    const bool follows = !positions_.empty() && (&item - 1)->sequence == item.sequence;
    positions_.push_back(follows ? positions_.back() + 1 : cache().position(item.sequence));
    if (item.wants_logits) slots_[item.sequence]->task.start_mask();
  }

  const LogitsCallback choose = [this](std::size_t item, std::span<const float> logits) {
    Request& request = *slots_[batch_[item].sequence];
    const auto in_draft = static_cast<std::int32_t>(positions_[item] - std::ssize(request.task.tokens()));
    if (in_draft < 0) {
      request.task.take_logits(model_, positions_[item], logits);
    } else {
      std::ranges::copy(logits, draft_logits(request, in_draft).begin());
    }
    return Status();
  };
  const Decoder::HiddenStates hidden = {.take = [this](std::size_t item, std::span<const float> row) {
    speculator_->observe(*slots_[batch_[item].sequence], positions_[item], row);
  }};
  const Decoder::CheckpointRule checkpoints = [this](std::int32_t sequence, std::int32_t position) {
    const Request& request = *slots_[sequence];
    const std::optional<CheckpointKind> kind = request.checkpoints.due_at(cache().layout().spec, position);
    const bool outlasts_request = request.scope.keeps() && options().cache_bytes != 0;
    return outlasts_request || (takes_checkpoints() && kind == CheckpointKind::kTurn) ? kind : std::nullopt;
  };
  Decoder::Call call{.batch = batch_,
                     .on_logits = choose,
                     .progress = progress,
                     .checkpoints = checkpoints,
                     .hidden = &hidden};
  return decoder_->decode(call);
}

bool Scheduler::collect_result(Request& request, std::int32_t computed) {
  // A late mask is waited for only if that holds nobody up.
  using std::chrono::milliseconds;
  const milliseconds timeout{running_.size() == 1 ? 100 : batch_.empty() ? 1 : 0};
  if (request.task.waits_for_mask()) request.task.retry(model_, timeout);
  const bool has_token =
      request.phase == kRunning && request.task.has_chosen() && computed == std::ssize(request.task.tokens());
  if (!has_token && fits(request)) return false;
  if (request.task.generated() == 0) {
    totals_.prompt_tokens += request.task.tokens().size();
    totals_.reused_tokens += static_cast<std::uint64_t>(request.reused.value_or(0));
  }
  Generated& result = results_.emplace_back(request.task.advance(model_, has_token, options().length));
  result.request = request.number;
  result.reused = request.reused.value_or(0);
  result.seconds = seconds_since(request.arrival);
  result.drafted_count = request.drafted_count;
  result.accepted_count = request.accepted_count;
  if (result.token >= 0) ++totals_.generated_tokens;
  request.has_ended = result.finish != Finish::kNotYet;
  return !request.has_ended && result.token >= 0;
}

void Scheduler::collect_results() {
  for (Request& request : running_) {
    if (request.draft.empty()) {
      collect_result(request, cache().position(request.sequence));
    } else {
      verify_draft(request);
    }
    if (speculator_) speculator_->learn(request);
  }
}

}  // namespace keel::engine
