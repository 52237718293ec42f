#pragma once

#include <memory>
#include <optional>

#include "base/errors.h"
#include "cache/cache_manager.h"
#include "runtime/recovery.h"
#include "runtime/replication.h"

namespace keel::engine {

/// Runs batches of tokens through a model: the cache manager plans each micro-batch, and the runtime computes
/// it. Context and the scheduler both work through one. Only one thread at a time may use it.
///
/// Under MPI, every rank makes the same calls on a decoder with reserved pages. With shared pages only rank 0
/// makes calls, and the others `follow` it.
class Decoder {
 public:
  /// Says which checkpoint to take, if any, now that a sequence has reached this position.
  using CheckpointRule =
      std::function<std::optional<CheckpointKind>(std::int32_t sequence, std::int32_t position)>;

  /// The hidden states of a batch's items, for a model that takes or gives them.
  struct HiddenStates {
    std::function<void(std::size_t item, std::span<float> row)> fill;
    /// It is called before `on_logits`, for the items that the layout's `hidden_rows` covers.
    std::function<void(std::size_t item, std::span<const float> row)> take;
  };

  struct Call {
    std::span<const BatchItem> batch;
    const LogitsCallback& on_logits;
    const ProgressCallback& progress;
    const CheckpointRule& checkpoints;
    std::string_view task = "decoding";
    std::size_t delivered = 0;  ///< The items whose logits the caller has had, perhaps in an earlier attempt.
    const HiddenStates* hidden = nullptr;
  };

  static Result<std::unique_ptr<Decoder>> create(const Model& model, const ContextOptions& options,
                                                 Paging paging, const ProgressCallback& progress);
  Decoder(std::shared_ptr<ModelState> model, const CacheLayout& layout, bool may_shrink);

  const ModelState& model() const { return *model_; }
  const ContextOptions& options() const { return options_; }
  CacheManager& cache() { return cache_; }
  const CacheManager& cache() const { return cache_; }

  /// Calls `work(is_fresh)` while it holds the devices. If one is or gets lost, it recovers, and calls again
  /// with `is_fresh` set: the cache and every sequence are then empty. Before it recovers, it calls
  /// `shortest()` for the length that the context must keep.
  template <class Shortest, class Work>
  Status with_devices(const ProgressCallback& progress, const Shortest& shortest, const Work& work) {
    return holding_runtime([&]() -> Status {
      for (int recoveries = 0;; ++recoveries) {
        const bool is_fresh = !runtime_;
        lost_device_ = false;
        if (is_fresh) KEEL_TRY(rebuild(shortest(), progress));
        Status outcome = work(is_fresh);
        if (outcome.ok() || !lost_device_ || !recovers_) return outcome;
        runtime_.reset();
        if (recoveries == kMaxRecoveries) return outcome;
      }
    });
  }
  /// Calls `work()` with the devices, unless they are known to be lost.
  template <class Work>
  Status if_devices(const Work& work) {
    return holding_runtime([&] { return runtime_ ? work() : Status(); });
  }

  /// For the other ranks: repeats what rank 0 does, until its decoder is gone.
  Status follow();

  // The rest may be called only from such `work`.

  /// Appends each token at its sequence's position. After a failure, each sequence is at its old position or
  /// at an earlier one.
  Status decode(Call& call);
  /// Checks that the model's files are unchanged and that the devices still answer.
  Status ping();

  /// See Replication.
  Result<std::string> describe() { return replication_.describe(*runtime_); }
  std::size_t bytes(const CacheRange& range) const { return replication_.bytes(range); }
  Status read(const CacheRange& range, const HostBuffer& bytes) {
    return noting_loss(replication_.read(*runtime_, range, bytes));
  }
  Status write(const CacheRange& range, const HostBuffer& bytes) {
    return noting_loss(replication_.write(*runtime_, range, bytes));
  }

 private:
  template <class Work>
  Status holding_runtime(const Work& work) {
    runtime_ = slot_->exchange(nullptr);
    Status outcome = guarded(work);
    slot_->exchange(std::move(runtime_));
    if (!outcome.ok()) fail_job(outcome);
    return outcome;
  }
  void fail_job(const Status& failure) const;
  Status rebuild(std::int32_t shortest, const ProgressCallback& progress);
  Status noting_loss(Status outcome);
  Status run_passes(Call& call);
  /// Fills the micro-batch with the call's items from number `first` on, until it is full.
  Status fill(MicroBatch& micro_batch, const Call& call, std::size_t first);
  /// Passes on the outputs of a micro-batch that began with item number `first`.
  Status deliver(const MicroBatch& micro_batch, Call& call, std::size_t first) const;
  Status check(const MicroBatch& micro_batch, const Status& outcome) const;

  std::shared_ptr<ModelState> model_;
  ContextOptions options_;
  Paging paging_;
  bool recovers_;
  bool may_shrink_;
  CacheManager cache_;
  std::shared_ptr<RuntimeSlot> slot_ = std::make_shared<RuntimeSlot>();
  std::unique_ptr<Runtime> runtime_;  ///< Out of its slot, during a call.
  bool lost_device_ = false;
  Replication replication_;
};

}  // namespace keel::engine
