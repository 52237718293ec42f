#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "tensor/traits.h"

namespace keel::kernels {

/// The number of values that a panel treats as one block of a float type.
inline constexpr int kSlice = 32;

/// The layout of matmul weights. A panel is `lanes` rows, interleaved so that one vector load gives the same
/// field of every row. Each row then owns a vector lane, and no sum has to cross lanes.
///
/// A block's fields keep their order, so the field at byte n of a block is at byte n * lanes of the panel's
/// block. Packed bytes are interleaved in words of four, and other fields number by number. The block of a
/// float type is kSlice values, padded with zeros at the end of a row, and BF16 and E4M3 go in pairs.
/// Fifth bits are permuted, so that the bit of value i becomes bit i / 4 of byte i % 4.
class PanelLayout {
 public:
  PanelLayout(DType dtype, std::int64_t depth, int lanes);

  int lanes() const { return lanes_; }
  std::size_t row_bytes() const { return row_bytes_; }
  std::size_t panel_bytes() const { return block_count_ * block_bytes_ * static_cast<std::size_t>(lanes_); }

  /// Fills a panel from `row_count` consecutive canonical rows. The other lanes become zeros.
  void pack(const std::byte* rows, int row_count, std::byte* panel) const;
  /// Restores the canonical row that is in one lane of a panel.
  void unpack_row(const std::byte* panel, int lane, std::byte* row) const;

 private:
  /// Neighbouring fields, bytes [begin, end) of a block, that are all interleaved in pieces of `width` bytes.
  struct Run {
    std::size_t begin = 0;
    std::size_t end = 0;
    std::size_t width = 0;
  };

  std::span<const Run> runs() const { return {runs_.data(), run_count_}; }

  int lanes_;
  std::size_t row_bytes_;
  std::size_t block_bytes_;
  std::size_t block_count_;
  std::optional<std::size_t> fifth_bits_;  ///< Their offset in a block, if the type has them.
  std::array<Run, BlockFields::kCapacity> runs_;
  std::size_t run_count_ = 0;
};

}  // namespace keel::kernels
