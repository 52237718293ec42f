#pragma once

#include <array>
#include <memory>
#include <vector>

#include "comm/job.h"
#include "keel/engine/context.h"

namespace keel::engine {

/// The context of a generator. In a job only the first rank has a generator, and it tells the others of each
/// call, so they need no requests, clocks or seeds.
class LedContext {
 public:
  /// Of a generator with these options.
  static Result<std::unique_ptr<LedContext>> create(const Model& model, const ContextOptions& options,
                                                    const ProgressCallback& progress);
  LedContext(Context context, std::shared_ptr<comm::Job> job)
      : context_(std::move(context)), job_(std::move(job)) {}
  LedContext(const LedContext&) = delete;
  LedContext& operator=(const LedContext&) = delete;
  ~LedContext();

  /// For the other ranks: repeats the calls of the first until its generator is gone.
  Status follow();

  const ContextOptions& options() const { return context_.options(); }
  std::int32_t size(std::int32_t sequence) const { return context_.size(sequence); }
  bool is_in_job() const { return job_ != nullptr; }
  void mark_spare(std::int32_t sequence) { context_.mark_spare(sequence); }

  Status truncate(std::int32_t sequence, std::int32_t size);
  Status copy(std::int32_t from, std::int32_t to, std::int32_t size);
  Status decode(std::span<BatchItem> batch, const LogitsCallback& on_logits,
                const ProgressCallback& progress);

 private:
  enum Order : std::uint8_t { kTruncate, kCopy, kDecode, kStop };
  using Message = std::array<std::int32_t, 4>;  ///< An order and its arguments.

  Status share(std::span<std::byte> bytes);
  Status tell(Message message) { return share(std::as_writable_bytes(std::span(message))); }

  Context context_;
  std::shared_ptr<comm::Job> job_;
};

}  // namespace keel::engine
