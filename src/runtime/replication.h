#pragma once

#include <array>
#include <memory>
#include <vector>

#include "comm/job.h"
#include "runtime/runtime.h"

namespace keel::engine {

/// Lets the other ranks of an MPI job repeat what rank 0 does on its devices. They get each micro-batch's
/// plan and each transfer of the cache, so they need no requests, cache manager, clocks or seeds.
///
/// Without a job, each call works on this process's runtime alone.
class Replication {
 public:
  Replication() = default;
  Replication(const Replication&) = delete;
  Replication& operator=(const Replication&) = delete;
  /// On rank 0, lets the others return from `follow`.
  ~Replication();

  /// Call it once every rank is ready to follow. The job may be null.
  void start(std::shared_ptr<comm::Job> job) { job_ = std::move(job); }
  bool is_active() const { return job_ != nullptr; }

  // For rank 0:

  /// The caller must then run the micro-batch.
  Status announce(const BatchPlan& plan);
  Status copy(Runtime& runtime, const CacheRange& from, Unit to);
  /// Returns every rank's arrangement. It must be called before the three below.
  Result<std::string> describe(Runtime& runtime);
  /// The size of a range over all ranks, whose parts lie one after another.
  std::size_t bytes(const CacheRange& range) const;
  Status read(Runtime& runtime, const CacheRange& range, const HostBuffer& bytes);
  Status write(Runtime& runtime, const CacheRange& range, const HostBuffer& bytes);

  /// For the other ranks. `check` judges each pass by its micro-batch and its outcome.
  Status follow(Runtime& runtime, const std::function<Status(const MicroBatch&, const Status&)>& check);

 private:
  enum class Call : std::uint8_t { kPass, kCopy, kDescribe, kRead, kWrite, kStop };
  struct Message {
    Call call = Call::kStop;
    CacheRange range;
    Unit to = 0;
    models::DimensionSizes live;
  };

  Status broadcast(std::span<std::byte> bytes);
  /// Does nothing on the other ranks, which have had the message before they repeat a call.
  Status announce(Message message);
  /// A rank that fails alone must not leave the others waiting.
  Status shared(Status outcome);
  std::vector<std::size_t> widths(const CacheRange& range) const;
  Status repeat(Runtime& runtime, const Message& message);

  std::shared_ptr<comm::Job> job_;
  std::vector<std::byte> packed_;
  std::vector<ByCacheKind<std::size_t>> slot_bytes_;  ///< Of each rank.
};

}  // namespace keel::engine
