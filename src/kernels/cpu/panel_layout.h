#pragma once

#include <cstddef>
#include <cstdint>

#include "keel/tensor/dtype.h"

namespace keel::kernels {

/// The values in a block of a float type.
inline constexpr int kSlice = 32;

/// The layout of matmul weights. A panel is `lanes` rows, interleaved so that one vector load gives
/// the same field of every row: each row then owns a lane, and no sum is ever horizontal.
///
/// A block's fields keep their order, so the field at byte n of a block is at byte n * lanes of the
/// panel's block. Codes move in words of four bytes, and scales one by one. A float type's block is
/// a slice, zero-padded at the end of a row; F16 moves one by one, and BF16 in pairs. The fifth bits
/// of Q5_0 and Q5_1 are permuted: that of value i is bit i / 4 of byte i % 4.
class PanelLayout {
 public:
  PanelLayout(DType dtype, std::int64_t depth, int lanes);

  int lanes() const { return lanes_; }
  std::size_t row_bytes() const { return row_bytes_; }
  std::size_t panel_bytes() const { return block_count_ * block_bytes_ * static_cast<std::size_t>(lanes_); }

  /// From `row_count` consecutive canonical rows. The other lanes become zeros.
  void pack(const std::byte* rows, int row_count, std::byte* panel) const;
  /// Back to one canonical row.
  void unpack_row(const std::byte* panel, int lane, std::byte* row) const;

 private:
  /// Bytes [begin, end) of a block, which move in pieces of `width` bytes.
  struct Fields {
    std::size_t begin = 0;
    std::size_t end = 0;
    std::size_t width = 4;
  };

  int lanes_;
  std::size_t row_bytes_;
  std::size_t block_bytes_;
  std::size_t block_count_;
  Fields fields_[2];
  std::size_t fifth_bits_ = 0;  ///< Their offset in a block; 0 if there are none.
};

}  // namespace keel::kernels
