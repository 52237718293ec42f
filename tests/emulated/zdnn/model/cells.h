#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "abi.h"

// DLFLOAT16, and where each value of a tensor lies.

namespace zdnn_model {

inline constexpr std::uint16_t kNinf = 0x7FFF;  ///< Both NaN and infinity.
inline constexpr std::size_t kPage = 4096;

/// To nearest, with ties away from zero. There are no subnormals.
inline std::uint16_t encode(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const auto rounded = static_cast<std::int32_t>(((bits & 0x7FFFFFFF) + 0x2000) >> 14) - ((127 - 31) << 9);
  const std::int32_t magnitude = rounded < 0 ? 0 : (rounded > kNinf ? kNinf : rounded);
  return static_cast<std::uint16_t>((bits >> 16 & 0x8000) | magnitude);
}

inline bool is_ninf(std::uint16_t cell) { return (cell & kNinf) == kNinf; }

inline float decode(std::uint16_t cell) {
  if (is_ninf(cell)) return std::numeric_limits<float>::quiet_NaN();
  const std::uint32_t magnitude = cell & 0x7FFFU;
  return std::bit_cast<float>((cell & 0x8000U) << 16 |
                              (magnitude == 0 ? 0 : (magnitude + ((127 - 31) << 9)) << 14));
}

/// One big-endian value in a tensor's buffer.
class Cell {
 public:
  Cell(const Tensor& tensor, std::size_t i4, std::size_t i3, std::size_t i2, std::size_t i1) {
    const Desc& d = *tensor.sticks;
    const std::size_t page =
        ((i4 * ((d.dim1 + 63) / 64) + i1 / 64) * d.dim3 + i3) * ((d.dim2 + 31) / 32) + i2 / 32;
    bytes_ = static_cast<std::uint8_t*>(tensor.buffer) + page * kPage + i2 % 32 * 128 + i1 % 64 * 2;
  }
  /// Of this one, or of a later one in its stick.
  std::uint16_t get(std::size_t later = 0) const { return bytes_[2 * later] << 8 | bytes_[2 * later + 1]; }
  void set(std::uint16_t cell, std::size_t later = 0) const {
    bytes_[2 * later] = cell >> 8;
    bytes_[2 * later + 1] = cell & 0xFF;
  }

 private:
  std::uint8_t* bytes_;
};

}  // namespace zdnn_model
