#pragma once

#include <array>
#include <memory>
#include <vector>

#include "comm/job.h"
#include "keel/engine/context.h"

namespace keel::engine {

/// The context of a generator. In a job only the first rank has a generator, and it tells the others of each
/// call, so they need no requests, clocks or seeds.
class ReplicatedContext {
 public:
  /// Of a generator with these options.
  static Result<std::unique_ptr<ReplicatedContext>> create(const Model& model, const ContextOptions& options,
                                                           const ProgressCallback& progress);
  ReplicatedContext(Context context, std::shared_ptr<comm::Job> job)
      : context_(std::move(context)), job_(std::move(job)) {}
  ReplicatedContext(const ReplicatedContext&) = delete;
  ReplicatedContext& operator=(const ReplicatedContext&) = delete;
  ~ReplicatedContext();

  /// For the other ranks: repeats the calls of the first until its generator is gone.
  Status replay_broadcasts();

  const ContextOptions& options() const { return context_.options(); }
  std::int32_t size(std::int32_t sequence) const { return context_.size(sequence); }
  bool is_in_job() const { return job_ != nullptr; }
  void mark_spare(std::int32_t sequence) { context_.mark_spare(sequence); }

  Status truncate(std::int32_t sequence, std::int32_t size);
  Status copy(std::int32_t from, std::int32_t to, std::int32_t size);
  Status decode(std::span<BatchItem> batch, const LogitsCallback& on_logits,
                const ProgressCallback& progress);

 private:
  enum Call : std::uint8_t { kTruncate, kCopy, kDecode, kStop };
  using Message = std::array<std::int32_t, 4>;  ///< A call and its arguments.

  Status broadcast_bytes(std::span<std::byte> bytes);
  Status broadcast(Message message) { return broadcast_bytes(std::as_writable_bytes(std::span(message))); }

  Context context_;
  std::shared_ptr<comm::Job> job_;
};

}  // namespace keel::engine
