#include "runtime/decoder.h"

#include <algorithm>

#include "keel/base/cause.h"

namespace keel::engine {

Decoder::Decoder(std::shared_ptr<ModelState> model, const CacheLayout& layout, bool may_shrink)
    : model_(std::move(model)),
      options_(layout.options),
      paging_(layout.paging),
      recovers_(model_->placement.options().recover),
      may_shrink_(may_shrink),
      cache_(layout) {}

Result<std::unique_ptr<Decoder>> Decoder::create(const Model& model, const ContextOptions& options,
                                                 Paging paging, const ProgressCallback& progress) {
  const std::shared_ptr<ModelState>& state = ModelState::shared(model);
  auto decoder = guarded([&]() -> Result<std::unique_ptr<Decoder>> {
    KEEL_ASSIGN(auto runtime, create_recovering(*state, options, paging, progress));
    const std::lock_guard lock(state->placement_mutex);
    auto made = std::make_unique<Decoder>(state, runtime->layout, options.length == 0);
    made->slot_->exchange(std::move(runtime));
    std::erase_if(state->slots, [](const auto& slot) { return slot.expired(); });
    state->slots.push_back(made->slot_);
    state->model.remember_contents(false);
    return made;
  });
  if (state->job) KEEL_TRY(guarded([&] { return state->job->agree(decoder.status()); }));
  if (decoder.ok() && paging == Paging::kShared) (*decoder)->replication_.start(state->job);
  return decoder;
}

/// The other ranks may have gone on. Followers have not if rank 0 only stops between two passes.
void Decoder::fail_job(const Status& failure) const {
  if (replication_.is_active() && failure.code() == StatusCode::kCancelled) return;
  if (model_->job) model_->job->group().cancel(failure);
}

Status Decoder::rebuild(std::int32_t shortest, const ProgressCallback& progress) {
  KEEL_ASSIGN(auto fresh,
              create_recovering(*model_, options_, paging_, progress, may_shrink_ ? shortest : 0));
  cache_ = CacheManager(fresh->layout);
  options_.length = std::min(options_.length, fresh->layout.options.length);
  options_.pass_tokens = fresh->layout.options.pass_tokens;
  runtime_ = std::move(fresh);
  return {};
}

Status Decoder::noting_loss(Status outcome) {
  lost_device_ = outcome.code() == StatusCode::kUnavailable;
  return outcome;
}

Status Decoder::ping() {
  KEEL_TRY(model_->model.file().verify());
  for (const Device& device : runtime_->devices) KEEL_TRY(noting_loss(device.ping()));
  return {};
}

Status Decoder::follow() {
  return if_devices([&] {
    return replication_.follow(*runtime_, [&](const MicroBatch& micro_batch, const Status& outcome) {
      // Rank 0 decides about such logits, since they may be those of a wrong guess.
      const Status checked = check(micro_batch, outcome);
      return checked.cause() == Cause::kLogitsNotFinite ? Status() : checked;
    });
  });
}

Status Decoder::decode(Call& call) {
  Status outcome = guarded([&]() -> Status {
    const CacheManager::Copy copy = [this](CacheKind kind, Unit from, Unit to, std::int32_t slots) {
      return noting_loss(replication_.copy(*runtime_, {kind, from, slots}, to));
    };
    for (const BatchItem& item : call.batch) KEEL_TRY(cache_.begin(item.sequence, copy));
    return run_passes(call);
  });
  runtime_->runner->abandon();
  outcome.ok() ? cache_.commit() : cache_.abort();
  return outcome;
}

/// Keeps as many passes under way as the runner takes, so that each device has one to work on.
Status Decoder::run_passes(Call& call) {
  const std::span<const BatchItem> batch = call.batch;
  exec::Runner& runner = *runtime_->runner;
  std::vector<MicroBatch>& micro_batches = runtime_->micro_batches;
  std::size_t queued = 0;
  for (std::size_t done = 0, turn = 0; done < batch.size(); ++turn) {
    if (done > 0 && call.progress && !call.progress({call.task, done, batch.size()}))
      return {StatusCode::kCancelled, "decoding was cancelled"};
    while (queued < batch.size() && runner.under_way() < micro_batches.size()) {
      MicroBatch& next = micro_batches[(turn + runner.under_way()) % micro_batches.size()];
      KEEL_TRY(fill(next, call, queued));
      queued += next.size();
      if (next.size() < batch.size()) KEEL_TRY(runner.start(next.request()));
    }
    const MicroBatch& micro_batch = micro_batches[turn % micro_batches.size()];
    // A lone pass has nothing to overlap with.
    const bool is_alone = micro_batch.size() == batch.size();
    KEEL_TRY(check(micro_batch,
                   noting_loss(is_alone ? runner.run(micro_batch.request()) : runner.finish_oldest())));
    for (const BatchItem& item : batch.subspan(done, micro_batch.size())) cache_.confirm(item.sequence);
    KEEL_TRY(deliver(micro_batch, call, done));
    done += micro_batch.size();
  }
  return {};
}

Status Decoder::deliver(const MicroBatch& micro_batch, Call& call, std::size_t first) const {
  const auto gives = [&](models::Dimension rows) {
    return call.hidden != nullptr && cache_.layout().hidden_rows == rows;
  };
  micro_batch.report_inputs();
  for (std::size_t item = first, outputs = 0; item < first + micro_batch.size(); ++item) {
    if (gives(models::Dimension::kTokens)) call.hidden->take(item, micro_batch.hidden_output(item - first));
    if (!call.batch[item].wants_logits) continue;
    const std::size_t row = outputs++;
    if (gives(models::Dimension::kOutputs)) call.hidden->take(item, micro_batch.hidden_output(row));
    if (item < call.delivered || !call.on_logits) continue;
    call.delivered = item + 1;
    KEEL_TRY(call.on_logits(item, micro_batch.logits(row)));
  }
  return {};
}

Status Decoder::fill(MicroBatch& micro_batch, const Call& call, std::size_t first) {
  const bool takes_checkpoints = cache_.layout().spec.needs_checkpoints();
  micro_batch.clear();
  for (const BatchItem& item : call.batch.subspan(first)) {
    if (!micro_batch.has_room_for(item)) break;
    if (model_->model.is_prediction_head())
      call.hidden->fill(first + micro_batch.size(), micro_batch.hidden_input(micro_batch.size()));
    KEEL_TRY(cache_.add(micro_batch.plan(), item));
    if (!takes_checkpoints) continue;
    if (const std::optional<CheckpointKind> kind =
            call.checkpoints(item.sequence, cache_.position(item.sequence)))
      cache_.checkpoint(item.sequence, *kind);
  }
  cache_.finish_pass(micro_batch.plan());
  KEEL_TRY(micro_batch.compute_inputs());
  return replication_.announce(micro_batch.plan());
}

Status Decoder::check(const MicroBatch& micro_batch, const Status& outcome) const {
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

}  // namespace keel::engine
