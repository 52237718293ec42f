#include "runtime/micro_batch.h"

#include <algorithm>
#include <bit>

namespace keel::engine {
namespace {

/// Sets the top bit if the exponent is all ones.
std::uint32_t overflow_of_exponent(float value) {
  return (std::bit_cast<std::uint32_t>(value) & 0x7F800000U) + 0x00800000U;
}

bool all_finite(std::span<const float> values) {
  constexpr std::size_t kBlock = 256;  // A fixed count lets the compiler vectorise at -O2.
  std::uint32_t seen = 0;
  for (; values.size() >= kBlock; values = values.subspan(kBlock)) {
    for (std::size_t i = 0; i < kBlock; ++i) seen |= overflow_of_exponent(values[i]);
  }
  for (const float value : values) seen |= overflow_of_exponent(value);
  return seen >> 31 == 0;
}

}  // namespace

Result<MicroBatch> MicroBatch::create(const ContextOptions& options, std::int32_t vocab_size,
                                      std::int64_t window) {
  MicroBatch micro_batch;
  micro_batch.window_ = static_cast<std::int32_t>(window);
  micro_batch.vocab_size_ = static_cast<std::size_t>(vocab_size);
  micro_batch.max_tokens_ = options.pass_tokens;
  micro_batch.max_outputs_ = options.pass_logits;
  for (std::size_t which = 0; which < kInputCount; ++which) {
    const std::size_t per_token = which == kRanges || which == kWindowRanges ? 2 : 1;
    KEEL_ASSIGN(micro_batch.inputs_[which],
                HostBuffer::allocate(sizeof(std::int32_t) * per_token * micro_batch.max_tokens_));
  }
  KEEL_ASSIGN(micro_batch.logits_,
              HostBuffer::allocate(sizeof(float) * micro_batch.vocab_size_ * micro_batch.max_outputs_));
  return micro_batch;
}

std::uint64_t MicroBatch::host_bytes(const ContextOptions& options, std::int32_t vocab_size) {
  return sizeof(std::int32_t) * (kInputCount + 2) * options.pass_tokens +
         sizeof(float) * vocab_size * options.pass_logits;
}

void MicroBatch::add(const BatchItem& item, std::int32_t position, std::int32_t first_slot) {
  const std::int32_t slot = first_slot + position;
  input(kTokens)[tokens_] = item.token;
  input(kPositions)[tokens_] = position;
  input(kSlots)[tokens_] = slot;
  input(kRanges)[2 * tokens_] = first_slot;
  input(kRanges)[2 * tokens_ + 1] = slot + 1;
  input(kWindowRanges)[2 * tokens_] = std::max(first_slot, slot + 1 - window_);
  input(kWindowRanges)[2 * tokens_ + 1] = slot + 1;
  if (item.wants_logits) input(kOutputRows)[outputs_++] = tokens_;
  ++tokens_;
}

exec::Runner::Request MicroBatch::request() {
  live_ = {tokens_, outputs_};
  return {tokens_ == 1 ? 0U : 1U,
          live_,
          std::span(inputs_).first(window_ > 0 ? kInputCount : kWindowRanges),
          {&logits_, 1}};
}

std::span<const float> MicroBatch::logits(std::size_t row) const {
  return {reinterpret_cast<const float*>(logits_.data()) + row * vocab_size_, vocab_size_};
}

bool MicroBatch::logits_are_finite() const { return all_finite({logits(0).data(), vocab_size_ * outputs_}); }

}  // namespace keel::engine
