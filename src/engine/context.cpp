#include "keel/engine/context.h"

#include <vector>

#include "base/errors.h"
#include "engine/cache_layout.h"
#include "engine/context_plan.h"
#include "engine/model_state.h"
#include "engine/pass.h"

namespace keel {

class Context::Decoder {
 public:
  Decoder(std::shared_ptr<const engine::ModelState> model, const ContextOptions& options,
          exec::Executor executor, std::vector<engine::Pass> passes)
      : model_(std::move(model)),
        options_(options),
        layout_(options.length, options.sequences),
        executor_(std::move(executor)),
        passes_(std::move(passes)),
        sizes_(options.sequences),
        ends_(options.sequences) {}

  const ContextOptions& options() const { return options_; }
  std::int32_t size(std::int32_t sequence) const { return exists(sequence) ? sizes_[sequence] : 0; }

  Status truncate(std::int32_t sequence, std::int32_t size) {
    KEEL_TRY(check_sequence(sequence));
    if (size < 0 || size > sizes_[sequence]) {
      return error(StatusCode::kOutOfRange, "cannot keep {} tokens of sequence {}, which has {}", size,
                   sequence, sizes_[sequence]);
    }
    sizes_[sequence] = size;
    return {};
  }

  Status decode(std::span<const BatchItem> batch, const LogitsCallback& on_logits,
                const ProgressCallback& progress) {
    KEEL_TRY(check_batch(batch));
    rewind_ends(batch);
    const Status outcome = guarded([&] { return run_passes(batch, on_logits, progress); });
    executor_.abandon();
    KEEL_TRY(outcome);
    for (const BatchItem& item : batch) ++sizes_[item.sequence];
    return {};
  }

 private:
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

  /// Keeps as many passes under way as the executor takes, so that each device has one to work on.
  Status run_passes(std::span<const BatchItem> batch, const LogitsCallback& on_logits,
                    const ProgressCallback& progress) {
    std::size_t queued = 0;
    for (std::size_t done = 0, turn = 0; done < batch.size(); ++turn) {
      if (done > 0 && progress && !progress({"decoding", done, batch.size()})) {
        return {StatusCode::kCancelled, "decoding was cancelled"};
      }
      while (queued < batch.size() && executor_.under_way() < passes_.size()) {
        engine::Pass& next = passes_[(turn + executor_.under_way()) % passes_.size()];
        fill(next, batch.subspan(queued));
        queued += next.size();
        if (next.size() < batch.size()) KEEL_TRY(executor_.start(next.request()));
      }
      engine::Pass& pass = passes_[turn % passes_.size()];
      // A lone pass has nothing to overlap with.
      KEEL_TRY(check_pass(
          pass, pass.size() == batch.size() ? executor_.run(pass.request()) : executor_.finish_oldest()));
      for (std::size_t row = 0, end = done + pass.size(); done < end; ++done) {
        if (batch[done].wants_logits && on_logits) KEEL_TRY(on_logits(done, pass.logits(row++)));
      }
    }
    return {};
  }

  /// With as many of the items as it holds.
  void fill(engine::Pass& pass, std::span<const BatchItem> items) {
    pass.clear();
    for (const BatchItem& item : items) {
      if (!pass.has_room_for(item)) break;
      pass.add(item, static_cast<std::int32_t>(ends_[item.sequence]++), layout_.first_slot(item.sequence));
    }
  }

  Status check_pass(const engine::Pass& pass, const Status& outcome) const {
    const formats::ModelFile& file = model_->model.file();
    KEEL_TRY(file.verify());  // First, as a changed file would be the cause of any other failure.
    KEEL_TRY(outcome);
    if (pass.logits_are_finite()) return {};
    return error(StatusCode::kBadData,
                 "{}: the logits are NaN or infinite. The weights are damaged, or their values overflow. "
                 "Download or convert the model again.",
                 file.path());
  }

  std::shared_ptr<const engine::ModelState> model_;
  ContextOptions options_;
  engine::CacheLayout layout_;
  exec::Executor executor_;
  std::vector<engine::Pass> passes_;  ///< One for each that can be under way, used in turn.
  /// A decode writes only slots beyond these sizes and advances them last, so a failure undoes nothing.
  std::vector<std::int32_t> sizes_;
  std::vector<std::int64_t> ends_;  ///< Where each sequence of the current batch has got to.
};

Context::Context(std::unique_ptr<Decoder> decoder) noexcept : decoder_(std::move(decoder)) {}
Context::Context(Context&& other) noexcept = default;
Context& Context::operator=(Context&& other) noexcept = default;
Context::~Context() = default;

Result<Context> Context::create(const Model& model, const ContextOptions& options,
                                const ProgressCallback& progress) noexcept {
  return guarded([&]() -> Result<Context> {
    engine::ModelState& state = *model.state_;
    const std::lock_guard lock(state.placement_mutex);
    KEEL_ASSIGN(const engine::ContextPlan plan, engine::plan_context(state, options));
    std::vector<engine::Pass> passes;
    while (passes.size() < plan.proposal.plan.depth) {
      KEEL_ASSIGN(engine::Pass pass, engine::Pass::create(plan.options, state.info.vocab_size));
      passes.push_back(std::move(pass));
    }
    KEEL_ASSIGN(exec::Executor executor, state.placement.instantiate(state.model, plan.proposal, progress));
    return Context(
        std::make_unique<Decoder>(model.state_, plan.options, std::move(executor), std::move(passes)));
  });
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

}  // namespace keel
