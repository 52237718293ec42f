#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/zdnn/api.h"
#include "keel/tensor/tensor_type.h"

namespace keel::zdnn {

/// The accelerator's memory comes in aligned pages of 32 rows by 64 columns.
inline constexpr std::size_t kPageBytes = 4096;
std::size_t stick_bytes(std::int64_t rows, std::int64_t columns);

/// The largest piece of a matmul that one call does: x [tokens, depth] times a transposed part of the weight,
/// [depth, width]. The weight's rows fall into *bands* of `width`, and a band into tiles of `depth`.
struct TileShape {
  static TileShape choose(const Limits& limits, const Shape& weight);

  /// Of all the weight's tiles, with what the library adds to align each.
  std::size_t weight_bytes(const Shape& weight) const;

  std::int64_t tokens = 0;
  std::int64_t depth = 0;
  std::int64_t width = 0;
};

}  // namespace keel::zdnn
