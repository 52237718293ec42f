#pragma once

#include <cstddef>
#include <cstdint>

#include "keel/tensor/dtype.h"

namespace keel::kernels {

/// Attention works on segments of this many slots, counted from slot 0. Each gives a partial result
/// of its own, so they can be shared among threads in any way without changing a bit.
inline constexpr int kSegmentSlots = 256;
/// The values of Q8_0 that share a scale.
inline constexpr int kCodedBlock = 32;

/// The layout of one head's keys or values in a segment. Both products of attention then read their
/// matrix in order, in strips two vectors wide:
///
///   keys    [slot / strip][position][slot % strip]
///   values  [position / strip][slot][position % strip], padded to whole strips
///
/// The elements are F32, F16 or the codes of Q8_0. Its F16 scales follow, laid out as keys with one
/// position for each block.
class SegmentLayout {
 public:
  enum class Kind : std::uint8_t { kKeys, kValues };

  SegmentLayout(Kind kind, DType dtype, std::int64_t head_size, int lanes);

  DType dtype() const { return dtype_; }
  std::int64_t padded_head_size() const { return padded_head_size_; }
  std::size_t bytes() const { return bytes_; }

  /// From and to the canonical bytes of a head, which may have any alignment.
  void pack(const std::byte* head, std::int64_t slot, std::byte* segment) const;
  void unpack(const std::byte* segment, std::int64_t slot, std::byte* head) const;

 private:
  template <class Move>
  void for_pieces(std::int64_t slot, Move move) const;

  Kind kind_;
  DType dtype_;
  std::int64_t head_size_;
  std::int64_t strip_;
  std::int64_t padded_head_size_;
  std::size_t bytes_;
};

}  // namespace keel::kernels
