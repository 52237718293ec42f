#include "kernels/cpu/segment_layout.h"

#include <algorithm>
#include <cstring>

#include "base/checked.h"

namespace keel::kernels {

SegmentLayout::SegmentLayout(Kind kind, DType dtype, std::int64_t head_size, int lanes)
    : kind_(kind),
      dtype_(dtype),
      head_size_(head_size),
      strip_(std::int64_t{2} * lanes),
      padded_head_size_(kind == Kind::kKeys ? head_size : round_up(head_size, strip_)),
      bytes_(bytes_of(dtype, kSegmentSlots * padded_head_size_)) {}

/// Calls `move(offset in the head, offset in the segment, bytes)` for all of one slot.
template <class Move>
void SegmentLayout::for_pieces(std::int64_t slot, Move move) const {
  const auto first_key = [&](std::int64_t positions) {
    return (slot - slot % strip_) * positions + slot % strip_;
  };
  const auto elements = [&](auto width, auto offset_in_head) {
    const std::int64_t size = head_size_;
    const std::int64_t strip = strip_;
    if (kind_ == Kind::kKeys) {
      const std::int64_t first = first_key(size);
      for (std::int64_t i = 0; i < size; ++i) move(offset_in_head(i), (first + i * strip) * width, width);
      return;
    }
    for (std::int64_t i = 0; i < size; i += strip)
      move(offset_in_head(i), (i * kSegmentSlots + slot * strip) * width, std::min(strip, size - i) * width);
  };
  if (dtype_ == DType::kF32) return elements(std::integral_constant<int, 4>(), [](auto i) { return 4 * i; });
  if (dtype_ == DType::kF16) return elements(std::integral_constant<int, 2>(), [](auto i) { return 2 * i; });

  constexpr int kScaleBytes = 2;
  elements(std::integral_constant<int, 1>(), [](auto i) { return i + (i / kCodedBlock + 1) * kScaleBytes; });
  const std::int64_t blocks = head_size_ / kCodedBlock;
  for (std::int64_t block = 0; block < blocks; ++block) {
    move(block * (kScaleBytes + kCodedBlock),
         kSegmentSlots * head_size_ + (first_key(blocks) + block * strip_) * kScaleBytes, kScaleBytes);
  }
}

void SegmentLayout::pack(const std::byte* head, std::int64_t slot, std::byte* segment) const {
  for_pieces(slot, [=](auto from, auto to, auto bytes) { std::memcpy(segment + to, head + from, bytes); });
}

void SegmentLayout::unpack(const std::byte* segment, std::int64_t slot, std::byte* head) const {
  for_pieces(slot, [=](auto to, auto from, auto bytes) { std::memcpy(head + to, segment + from, bytes); });
}

}  // namespace keel::kernels
