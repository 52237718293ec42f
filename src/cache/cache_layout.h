#pragma once

#include <cstdint>
#include <limits>

#include "base/checked.h"

namespace keel::engine {

/// Where sequences lie among the slots of the KV cache: each in one run, position by position.
class CacheLayout {
 public:
  /// Attention works through slots in tiles. Starting every sequence on a tile border gives it the
  /// same sums, and so the same bits, wherever it lies.
  static constexpr std::int64_t kAlignment = 256;
  /// Slots are I32 in a graph.
  static constexpr std::int64_t kMaxSlots = std::numeric_limits<std::int32_t>::max();

  CacheLayout(std::int64_t length, std::int64_t sequences)
      : stride_(round_up(length, kAlignment)), slots_(stride_ * (sequences - 1) + length) {}

  /// The longest sequences that stay within kMaxSlots.
  static std::int64_t max_length(std::int64_t sequences) {
    return sequences == 1 ? kMaxSlots : kMaxSlots / sequences / kAlignment * kAlignment;
  }

  std::int64_t slots() const { return slots_; }
  std::int32_t first_slot(std::int32_t sequence) const {
    return static_cast<std::int32_t>(stride_ * sequence);
  }

 private:
  std::int64_t stride_;
  std::int64_t slots_;
};

}  // namespace keel::engine
