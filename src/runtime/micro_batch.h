#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "exec/runner.h"
#include "keel/engine/context.h"

namespace keel::engine {

/// The inputs and logits of one forward pass, in host buffers that are allocated once.
class MicroBatch {
 public:
  /// `window` is the size of the model's sliding window, or 0.
  static Result<MicroBatch> create(const ContextOptions& options, std::int32_t vocab_size,
                                   std::int64_t window);
  /// What `create` allocates.
  static std::uint64_t host_bytes(const ContextOptions& options, std::int32_t vocab_size);

  std::size_t size() const { return static_cast<std::size_t>(tokens_); }
  void clear() { tokens_ = outputs_ = 0; }
  bool has_room_for(const BatchItem& item) const {
    return tokens_ < max_tokens_ && (!item.wants_logits || outputs_ < max_outputs_);
  }
  /// The token will see its sequence from `first_slot` up to itself.
  void add(const BatchItem& item, std::int32_t position, std::int32_t first_slot);

  /// For the smallest of a ContextPlan's graphs that holds the tokens. It points into this object.
  exec::Runner::Request request();

  /// The rows are in the order in which their tokens were added.
  std::span<const float> logits(std::size_t row) const;
  bool logits_are_finite() const;

 private:
  /// In the order of the graph's inputs.
  enum Input : std::uint8_t { kTokens, kPositions, kSlots, kRanges, kOutputRows, kWindowRanges, kInputCount };

  MicroBatch() = default;
  std::int32_t* input(Input which) { return reinterpret_cast<std::int32_t*>(inputs_[which].mutable_data()); }

  std::array<HostBuffer, kInputCount> inputs_;
  HostBuffer logits_;
  std::array<std::int64_t, 2> live_{};
  std::size_t vocab_size_ = 0;
  std::int32_t window_ = 0;
  std::int32_t max_tokens_ = 0;
  std::int32_t max_outputs_ = 0;
  std::int32_t tokens_ = 0;
  std::int32_t outputs_ = 0;
};

}  // namespace keel::engine
