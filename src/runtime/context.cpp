#include "keel/engine/context.h"

#include <algorithm>
#include <vector>

#include "base/errors.h"
#include "cache/cache_layout.h"
#include "keel/base/cause.h"
#include "keel/base/log.h"
#include "runtime/recovery.h"

namespace keel {

class Context::Decoder {
 public:
  Decoder(std::shared_ptr<engine::ModelState> model, const ContextOptions& options, bool may_shrink,
          HostBuffer history)
      : model_(std::move(model)),
        options_(options),
        recovers_(model_->placement.options().recover),
        may_shrink_(may_shrink),
        layout_(options.length, options.sequences),
        history_layout_(layout_),
        history_(std::move(history)),
        sizes_(options.sequences),
        ends_(options.sequences),
        is_spare_(options.sequences) {}

  const std::shared_ptr<engine::RuntimeSlot>& slot() const { return slot_; }
  const ContextOptions& options() const { return options_; }
  std::int32_t size(std::int32_t sequence) const { return exists(sequence) ? sizes_[sequence] : 0; }

  Status truncate(std::int32_t sequence, std::int32_t size) {
    KEEL_TRY(check_sequence(sequence));
    if (size < 0 || size > sizes_[sequence]) {
      return error(StatusCode::kOutOfRange, "cannot keep {} tokens of sequence {}, which has {}", size,
                   sequence, sizes_[sequence]);
    }
    sizes_[sequence] = size;
    is_spare_[sequence] = false;
    return {};
  }

  void mark_spare(std::int32_t sequence) {
    if (exists(sequence)) is_spare_[sequence] = true;
  }

  Status copy(std::int32_t from, std::int32_t to, std::int32_t size) {
    KEEL_TRY(check_sequence(from));
    KEEL_TRY(check_sequence(to));
    if (size < 0 || size > sizes_[from])
      return error(StatusCode::kOutOfRange, "cannot copy {} tokens of sequence {}, which has {}", size, from,
                   sizes_[from]);
    const Token* source = history(from);
    const auto common = static_cast<std::int32_t>(
        std::mismatch(source, source + std::min(size, sizes_[to]), history(to)).first - source);
    KEEL_TRY(truncate(to, common));
    if (common == size) return {};
    KEEL_TRY(with_runtime([&](std::unique_ptr<engine::Runtime>& runtime) {
      if (!runtime) return Status();
      Status outcome = runtime->copy_slots(layout_.first_slot(from) + common, layout_.first_slot(to) + common,
                                           size - common);
      if (outcome.code() != StatusCode::kUnavailable || !recovers_) return outcome;
      runtime.reset();  // The next decode rebuilds the copy with the rest.
      return Status();
    }));
    std::copy(source + common, source + size, history(to) + common);
    sizes_[to] = size;
    return {};
  }

  Status decode(std::span<const BatchItem> batch, const LogitsCallback& on_logits,
                const ProgressCallback& progress) {
    KEEL_TRY(check_batch(batch));
    if (batch.empty()) KEEL_TRY(model_->model.file().verify());
    Call call{batch, on_logits, progress};
    for (const BatchItem& item : batch) is_spare_[item.sequence] = false;
    KEEL_TRY(with_runtime(
        [&](std::unique_ptr<engine::Runtime>& runtime) { return run_recovering(runtime, call); }));
    for (const BatchItem& item : batch) ++sizes_[item.sequence];
    return {};
  }

 private:
  struct Call {
    std::span<const BatchItem> batch;
    const LogitsCallback& on_logits;
    const ProgressCallback& progress;
    std::string_view task = "decoding";
    std::size_t delivered = 0;  ///< Items whose logits the caller has had.
    bool lost_device = false;
  };

  /// The runtime is null while it waits to be rebuilt.
  template <class Work>
  Status with_runtime(const Work& work) {
    std::unique_ptr<engine::Runtime> runtime = slot_->exchange(nullptr);
    Status outcome = guarded([&] { return work(runtime); });
    if (runtime) runtime->runner->abandon();
    slot_->exchange(std::move(runtime));
    if (model_->job && !outcome.ok())
      model_->job->group().cancel(outcome);  // The other ranks may have gone on.
    return outcome;
  }

  /// Leaves a runtime only if its cache holds every sequence.
  Status run_recovering(std::unique_ptr<engine::Runtime>& runtime, Call& call) {
    for (int recoveries = 0;; ++recoveries) {
      call.lost_device = false;
      Status outcome = runtime ? Status() : rebuild(runtime, call);
      if (outcome.ok()) {
        rewind_ends(call.batch);
        outcome = call.batch.empty() ? ping(*runtime, call) : run_passes(*runtime, call);
      }
      if (!call.lost_device || !recovers_) return outcome;
      runtime.reset();
      if (recoveries == engine::kMaxRecoveries) return outcome;
    }
  }

  static Status ping(const engine::Runtime& runtime, Call& call) {
    for (const Device& device : runtime.devices) {
      Status outcome = device.ping();
      call.lost_device = outcome.code() == StatusCode::kUnavailable;
      KEEL_TRY(outcome);
    }
    return {};
  }

  Status rebuild(std::unique_ptr<engine::Runtime>& runtime, Call& call) {
    for (std::size_t sequence = 0; sequence < sizes_.size(); ++sequence) {
      if (is_spare_[sequence]) sizes_[sequence] = 0;
    }
    const std::int32_t shortest = may_shrink_ ? length_needed(call.batch) : 0;
    KEEL_ASSIGN(auto fresh, engine::create_recovering(*model_, options_, call.progress, shortest));
    layout_ = {fresh->options.length, options_.sequences};
    options_.length = std::min(options_.length, fresh->options.length);
    std::vector<BatchItem> batch;
    for (std::int32_t sequence = 0; sequence < options_.sequences; ++sequence) {
      for (std::int32_t i = 0; i < sizes_[sequence]; ++i) batch.push_back({history(sequence)[i], sequence});
    }
    std::fill(ends_.begin(), ends_.end(), 0);
    const LogitsCallback none;
    Call replay{batch, none, call.progress, "rebuilding the KV cache"};
    const Status outcome = run_passes(*fresh, replay);
    call.lost_device = replay.lost_device;
    KEEL_TRY(outcome);
    log_message(LogLevel::kInfo, fmt::format("rebuilt the KV cache from its {} tokens", batch.size()));
    runtime = std::move(fresh);
    return {};
  }

  std::int32_t length_needed(std::span<const BatchItem> batch) const {
    std::vector<std::int32_t> sizes = sizes_;
    for (const BatchItem& item : batch) ++sizes[item.sequence];
    return std::max(std::ranges::max(sizes), options_.min_length);
  }

  Token* history(std::int32_t sequence) {
    return reinterpret_cast<Token*>(history_.mutable_data()) + history_layout_.first_slot(sequence);
  }

  bool exists(std::int32_t sequence) const { return sequence >= 0 && sequence < options_.sequences; }

  Status check_sequence(std::int32_t sequence) const {
    if (exists(sequence)) return {};
    return error(StatusCode::kOutOfRange, "there is no sequence {}: the context has sequences 0 to {}",
                 sequence, options_.sequences - 1);
  }

  void rewind_ends(std::span<const BatchItem> batch) {
    for (const BatchItem& item : batch) ends_[item.sequence] = sizes_[item.sequence];
  }

  Status check_batch(std::span<const BatchItem> batch) {
    for (const BatchItem& item : batch) {
      KEEL_TRY(check_sequence(item.sequence));
      KEEL_TRY(model_->check_token(item.token));
    }
    rewind_ends(batch);
    for (const BatchItem& item : batch) ++ends_[item.sequence];
    for (const BatchItem& item : batch) {
      if (ends_[item.sequence] <= options_.length) continue;
      return error(StatusCode::kOutOfRange,
                   "sequence {} would have {} tokens, but the context holds {}. Shorten it or use a longer "
                   "context.",
                   item.sequence, ends_[item.sequence], options_.length);
    }
    return {};
  }

  /// Keeps as many passes under way as the runner takes, so that each device has one to work on.
  Status run_passes(engine::Runtime& runtime, Call& call) {
    const std::span<const BatchItem> batch = call.batch;
    exec::Runner& runner = *runtime.runner;
    std::vector<engine::MicroBatch>& micro_batches = runtime.micro_batches;
    std::size_t queued = 0;
    for (std::size_t done = 0, turn = 0; done < batch.size(); ++turn) {
      if (done > 0 && call.progress && !call.progress({call.task, done, batch.size()})) {
        return {StatusCode::kCancelled, "decoding was cancelled"};
      }
      while (queued < batch.size() && runner.under_way() < micro_batches.size()) {
        engine::MicroBatch& next = micro_batches[(turn + runner.under_way()) % micro_batches.size()];
        fill(next, batch.subspan(queued));
        queued += next.size();
        if (next.size() < batch.size()) KEEL_TRY(runner.start(next.request()));
      }
      engine::MicroBatch& micro_batch = micro_batches[turn % micro_batches.size()];
      // A lone pass has nothing to overlap with.
      const Status ran =
          micro_batch.size() == batch.size() ? runner.run(micro_batch.request()) : runner.finish_oldest();
      call.lost_device = ran.code() == StatusCode::kUnavailable;
      KEEL_TRY(check_micro_batch(micro_batch, ran));
      for (std::size_t row = 0, end = done + micro_batch.size(); done < end; ++done) {
        if (!batch[done].wants_logits || !call.on_logits) continue;
        const std::span<const float> logits = micro_batch.logits(row++);
        if (done < call.delivered) continue;
        call.delivered = done + 1;
        KEEL_TRY(call.on_logits(done, logits));
      }
    }
    return {};
  }

  /// Fills the micro-batch from the front of the items, until it is full.
  void fill(engine::MicroBatch& micro_batch, std::span<const BatchItem> items) {
    micro_batch.clear();
    for (const BatchItem& item : items) {
      if (!micro_batch.has_room_for(item)) break;
      history(item.sequence)[ends_[item.sequence]] = item.token;
      micro_batch.add(item, static_cast<std::int32_t>(ends_[item.sequence]++),
                      layout_.first_slot(item.sequence));
    }
  }

  Status check_micro_batch(const engine::MicroBatch& micro_batch, const Status& outcome) const {
    const formats::ModelFile& file = model_->model.file();
    KEEL_TRY(file.verify());  // First, as a changed file would be the cause of any other failure.
    KEEL_TRY(outcome);
    if (micro_batch.logits_are_finite()) return {};
    return error(StatusCode::kBadData,
                 "{}: the logits are NaN or infinite. The weights are damaged, or their values overflow. "
                 "Download or convert the model again.",
                 file.path())
        .with_cause(Cause::kLogitsNotFinite);
  }

  std::shared_ptr<engine::ModelState> model_;
  ContextOptions options_;
  bool recovers_;
  bool may_shrink_;
  engine::CacheLayout layout_;
  engine::CacheLayout history_layout_;  ///< Stays when the cache shrinks.
  std::shared_ptr<engine::RuntimeSlot> slot_ = std::make_shared<engine::RuntimeSlot>();
  HostBuffer history_;  ///< The tokens of each sequence.
  /// A decode writes only slots beyond these sizes and advances them last, so a failure undoes nothing.
  std::vector<std::int32_t> sizes_;
  std::vector<std::int64_t> ends_;  ///< Where each sequence of the current batch has got to.
  std::vector<bool> is_spare_;
};

Context::Context(std::unique_ptr<Decoder> decoder) noexcept : decoder_(std::move(decoder)) {}
Context::Context(Context&& other) noexcept = default;
Context& Context::operator=(Context&& other) noexcept = default;
Context::~Context() = default;

Result<Context> Context::create(const Model& model, const ContextOptions& options,
                                const ProgressCallback& progress) noexcept {
  engine::ModelState& state = *model.state_;
  Result<Context> context = guarded([&]() -> Result<Context> {
    KEEL_ASSIGN(auto runtime, engine::create_recovering(state, options, progress));
    const ContextOptions settled = runtime->options;
    const std::int64_t slots = engine::CacheLayout(settled.length, settled.sequences).slots();
    KEEL_ASSIGN(HostBuffer history, HostBuffer::allocate(sizeof(Token) * slots));

    const std::lock_guard lock(state.placement_mutex);
    auto decoder = std::make_unique<Decoder>(model.state_, settled, options.length == 0, std::move(history));
    decoder->slot()->exchange(std::move(runtime));
    std::erase_if(state.slots, [](const auto& slot) { return slot.expired(); });
    state.slots.push_back(decoder->slot());
    for (const MappedFile& file : state.model.file().origin().files) file.remember_contents(false);
    return Context(std::move(decoder));
  });
  if (state.job) KEEL_TRY(guarded([&] { return state.job->agree(context.status()); }));
  return context;
}

const ContextOptions& Context::options() const noexcept { return decoder_->options(); }

Status Context::decode(std::span<const BatchItem> batch, const LogitsCallback& on_logits,
                       const ProgressCallback& progress) noexcept {
  return guarded([&] { return decoder_->decode(batch, on_logits, progress); });
}

std::int32_t Context::size(std::int32_t sequence) const noexcept { return decoder_->size(sequence); }

Status Context::truncate(std::int32_t sequence, std::int32_t size) noexcept {
  return decoder_->truncate(sequence, size);
}

Status Context::copy(std::int32_t from, std::int32_t to, std::int32_t size) noexcept {
  return decoder_->copy(from, to, size);
}

void Context::mark_spare(std::int32_t sequence) noexcept { decoder_->mark_spare(sequence); }

}  // namespace keel
