#include "runtime/replicated_context.h"

#include <algorithm>

#include "base/errors.h"
#include "runtime/model_state.h"

namespace keel::engine {

Result<std::unique_ptr<ReplicatedContext>> ReplicatedContext::create(const Model& model,
                                                                     const ContextOptions& options,
                                                                     const ProgressCallback& progress) {
  ContextOptions sized = options;
  sized.pass_logits = std::min(options.pass_logits, std::max(options.sequences, 1));
  KEEL_ASSIGN(Context context, Context::create(model, sized, progress));
  return std::make_unique<ReplicatedContext>(std::move(context), ModelState::of(model).job);
}

// The job keeps a failure, and reports it when this rank leaves.
ReplicatedContext::~ReplicatedContext() {
  if (job_ && job_->rank() == 0) static_cast<void>(broadcast({kStop}));
}

Status ReplicatedContext::broadcast_bytes(std::span<std::byte> bytes) {
  if (!job_) return {};
  Status outcome = guarded([&] { return job_->group().broadcast(bytes, 0); });
  if (!outcome.ok()) job_->group().cancel(outcome);
  return outcome;
}

Status ReplicatedContext::truncate(std::int32_t sequence, std::int32_t size) {
  KEEL_TRY(broadcast({kTruncate, sequence, size}));
  return context_.truncate(sequence, size);
}

Status ReplicatedContext::copy(std::int32_t from, std::int32_t to, std::int32_t size) {
  KEEL_TRY(broadcast({kCopy, from, to, size}));
  return context_.copy(from, to, size);
}

Status ReplicatedContext::decode(std::span<BatchItem> batch, const LogitsCallback& on_logits,
                                 const ProgressCallback& progress) {
  if (batch.empty()) return context_.decode(batch, on_logits, progress);  // The others may sleep on.
  KEEL_TRY(broadcast({kDecode, static_cast<std::int32_t>(batch.size())}));
  KEEL_TRY(broadcast_bytes(std::as_writable_bytes(batch)));
  return context_.decode(batch, on_logits, progress);
}

Status ReplicatedContext::replay_broadcasts() {
  std::vector<BatchItem> batch;
  for (Message message{};;) {
    KEEL_TRY(broadcast_bytes(std::as_writable_bytes(std::span(message))));
    if (message[0] == kStop) return {};
    if (message[0] == kTruncate) KEEL_TRY(context_.truncate(message[1], message[2]));
    if (message[0] == kCopy) KEEL_TRY(context_.copy(message[1], message[2], message[3]));
    if (message[0] != kDecode) continue;
    batch.resize(static_cast<std::size_t>(message[1]));
    KEEL_TRY(broadcast_bytes(std::as_writable_bytes(std::span(batch))));
    KEEL_TRY(context_.decode(batch));
  }
}

}  // namespace keel::engine
