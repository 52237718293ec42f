#pragma once

#include <cstdint>

#include "base/checked.h"

namespace keel::kernels {

/// Attention works on segments of this many slots, counted from slot 0. Each gives a partial result
/// of its own, so they can be shared among threads in any way without changing a bit.
inline constexpr int kSegmentSlots = 256;

/// The layout of one head's keys or values in a segment. Both products of attention then read their
/// matrix in order, in strips two vectors wide:
///
///   keys    [slot / strip][position][slot % strip]
///   values  [position / strip][slot][position % strip], padded to whole strips
class SegmentLayout {
 public:
  enum class Kind : std::uint8_t { kKeys, kValues };

  constexpr SegmentLayout(Kind kind, std::int64_t head_size, int lanes)
      : kind_(kind), head_size_(head_size), strip_(std::int64_t{2} * lanes) {}

  constexpr Kind kind() const { return kind_; }
  constexpr std::int64_t padded_head_size() const {
    return kind_ == Kind::kKeys ? head_size_ : round_up(head_size_, strip_);
  }
  constexpr std::int64_t element_count() const { return kSegmentSlots * padded_head_size(); }

  /// Calls `visit(position in the head, index in the segment)` for each value of one slot.
  template <class Visit>
  constexpr void for_slot(std::int64_t slot, Visit visit) const {
    if (kind_ == Kind::kKeys) {
      const std::int64_t first = (slot - slot % strip_) * head_size_ + slot % strip_;
      for (std::int64_t i = 0; i < head_size_; ++i) visit(i, first + i * strip_);
      return;
    }
    for (std::int64_t start = 0; start < head_size_; start += strip_) {
      const std::int64_t first = start * kSegmentSlots + slot * strip_;
      const std::int64_t count = head_size_ - start < strip_ ? head_size_ - start : strip_;
      for (std::int64_t i = 0; i < count; ++i) visit(start + i, first + i);
    }
  }

 private:
  Kind kind_;
  std::int64_t head_size_;
  std::int64_t strip_;
};

}  // namespace keel::kernels
