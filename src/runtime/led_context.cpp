#include "runtime/led_context.h"

#include <algorithm>

#include "base/errors.h"
#include "runtime/model_state.h"

namespace keel::engine {

Result<std::unique_ptr<LedContext>> LedContext::create(const Model& model, const ContextOptions& options,
                                                       const ProgressCallback& progress) {
  ContextOptions sized = options;
  sized.pass_logits = std::min(options.pass_logits, std::max(options.sequences, 1));
  KEEL_ASSIGN(Context context, Context::create(model, sized, progress));
  return std::make_unique<LedContext>(std::move(context), ModelState::of(model).job);
}

// The job keeps a failure, and reports it when this rank leaves.
LedContext::~LedContext() {
  if (job_ && job_->rank() == 0) static_cast<void>(tell({kStop}));
}

Status LedContext::share(std::span<std::byte> bytes) {
  if (!job_) return {};
  Status outcome = guarded([&] { return job_->group().broadcast(bytes, 0); });
  if (!outcome.ok()) job_->group().cancel(outcome);
  return outcome;
}

Status LedContext::truncate(std::int32_t sequence, std::int32_t size) {
  KEEL_TRY(tell({kTruncate, sequence, size}));
  return context_.truncate(sequence, size);
}

Status LedContext::copy(std::int32_t from, std::int32_t to, std::int32_t size) {
  KEEL_TRY(tell({kCopy, from, to, size}));
  return context_.copy(from, to, size);
}

Status LedContext::decode(std::span<BatchItem> batch, const LogitsCallback& on_logits,
                          const ProgressCallback& progress) {
  if (batch.empty()) return context_.decode(batch, on_logits, progress);  // The others may sleep on.
  KEEL_TRY(tell({kDecode, static_cast<std::int32_t>(batch.size())}));
  KEEL_TRY(share(std::as_writable_bytes(batch)));
  return context_.decode(batch, on_logits, progress);
}

Status LedContext::follow() {
  std::vector<BatchItem> batch;
  for (Message message{};;) {
    KEEL_TRY(share(std::as_writable_bytes(std::span(message))));
    if (message[0] == kStop) return {};
    if (message[0] == kTruncate) KEEL_TRY(context_.truncate(message[1], message[2]));
    if (message[0] == kCopy) KEEL_TRY(context_.copy(message[1], message[2], message[3]));
    if (message[0] != kDecode) continue;
    batch.resize(static_cast<std::size_t>(message[1]));
    KEEL_TRY(share(std::as_writable_bytes(std::span(batch))));
    KEEL_TRY(context_.decode(batch));
  }
}

}  // namespace keel::engine
