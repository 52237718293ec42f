#include "kernels/cpu/panel_layout.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/byte_order.h"
#include "base/checked.h"

namespace keel::kernels {
namespace {

using Words = std::uint32_t __attribute__((vector_size(16)));
using Halves = std::uint16_t __attribute__((vector_size(16)));

Words zip_low(Words a, Words b) { return __builtin_shufflevector(a, b, 0, 4, 1, 5); }
Words zip_high(Words a, Words b) { return __builtin_shufflevector(a, b, 2, 6, 3, 7); }
Halves zip_low(Halves a, Halves b) { return __builtin_shufflevector(a, b, 0, 8, 1, 9, 2, 10, 3, 11); }
Halves zip_high(Halves a, Halves b) { return __builtin_shufflevector(a, b, 4, 12, 5, 13, 6, 14, 7, 15); }

/// Transposes 16 bytes from each of as many rows as a vector has elements.
template <class Vector>
[[gnu::always_inline]] inline void transpose_square(const std::byte* from, std::size_t from_stride,
                                                    std::byte* to, std::size_t to_stride) {
  constexpr std::size_t kSide = sizeof(Vector) / sizeof(Vector{}[0]);
  constexpr int kRounds = std::countr_zero(kSide);
  Vector rows[kSide];
#pragma GCC unroll 8  // Each loop, or the vectors would live in memory.
  for (std::size_t i = 0; i < kSide; ++i) std::memcpy(&rows[i], from + i * from_stride, sizeof(Vector));
#pragma GCC unroll 8
  for (int round = 0; round < kRounds; ++round) {
    Vector zipped[kSide];
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kSide / 2; ++i) {
      zipped[2 * i] = zip_low(rows[i], rows[i + kSide / 2]);
      zipped[2 * i + 1] = zip_high(rows[i], rows[i + kSide / 2]);
    }
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kSide; ++i) rows[i] = zipped[i];
  }
#pragma GCC unroll 8
  for (std::size_t i = 0; i < kSide; ++i) std::memcpy(to + i * to_stride, &rows[i], sizeof(Vector));
}

/// Interleaves `size` bytes of each row, in pieces of `Width`.
template <std::size_t Width>
void interleave(const std::byte* rows, std::size_t row_bytes, std::size_t row_count, std::size_t size,
                std::size_t lanes, std::byte* out) {
  std::size_t done = 0;
  if constexpr (Width > 1) {
    constexpr std::size_t kSide = 16 / Width;
    for (; row_count % kSide == 0 && done + 16 <= size; done += 16) {
      for (std::size_t row = 0; row < row_count; row += kSide) {
        transpose_square<std::conditional_t<Width == 4, Words, Halves>>(
            rows + row * row_bytes + done, row_bytes, out + done * lanes + row * Width, lanes * Width);
      }
    }
  }
  for (; done + Width <= size; done += Width) {
#pragma GCC unroll 8
    for (std::size_t row = 0; row < row_count; ++row) {
      std::memcpy(out + done * lanes + row * Width, rows + row * row_bytes + done, Width);
    }
  }
  // An odd BF16 row ends in half a pair.
  for (std::size_t row = 0; done < size && row < row_count; ++row) {
    std::memcpy(out + done * lanes + row * Width, rows + row * row_bytes + done, size - done);
  }
}

/// Exchanges the bits under `mask` with those `distance` places higher.
std::uint32_t exchange_bits(std::uint32_t bits, std::uint32_t mask, int distance) {
  const std::uint32_t differing = (bits ^ bits >> distance) & mask;
  return bits ^ differing ^ differing << distance;
}

/// Moving bit i to bit 8 * (i % 4) + i / 4 rotates the five bits of i, which takes four exchanges of
/// two of them. In reverse order they undo it.
constexpr struct {
  std::uint32_t mask;
  int distance;
} kFifthBitExchanges[] = {{0x0A0A0A0A, 3}, {0x00CC00CC, 6}, {0x0000F0F0, 12}, {0x0000FF00, 8}};

void permute_fifth_bits(std::byte* word) {
  auto bits = load<std::uint32_t>(word);
  for (const auto& exchange : kFifthBitExchanges)
    bits = exchange_bits(bits, exchange.mask, exchange.distance);
  store(word, bits, std::endian::little);
}

void restore_fifth_bits(std::byte* word) {
  auto bits = load<std::uint32_t>(word, std::endian::little);
  for (int i = 3; i >= 0; --i)
    bits = exchange_bits(bits, kFifthBitExchanges[i].mask, kFifthBitExchanges[i].distance);
  store(word, bits);
}

}  // namespace

PanelLayout::PanelLayout(DType dtype, std::int64_t depth, int lanes)
    : lanes_(lanes),
      row_bytes_(bytes_of(dtype, depth)),
      block_bytes_(is_quantized(dtype) ? info(dtype).block_bytes : bytes_of(dtype, kSlice)),
      block_count_(ceil_div(row_bytes_, block_bytes_)) {
  const auto split_at = [&](std::size_t border, std::size_t width_before, std::size_t width_after) {
    fields_[0] = {0, border, width_before};
    fields_[1] = {border, block_bytes_, width_after};
  };
  switch (dtype) {
    case DType::kF16: split_at(0, 2, 2); break;
    case DType::kMXFP4: split_at(1, 1, 4); break;
    case DType::kQ4_0:
    case DType::kQ5_0:
    case DType::kQ8_0:
    case DType::kIQ4_NL: split_at(2, 2, 4); break;
    case DType::kQ4_1:
    case DType::kQ5_1:
    case DType::kQ4_K:
    case DType::kQ5_K:
    case DType::kIQ4_XS: split_at(4, 2, 4); break;
    case DType::kQ2_K: split_at(80, 4, 2); break;
    case DType::kQ3_K: split_at(108, 4, 2); break;
    case DType::kQ6_K: split_at(208, 4, 2); break;
    case DType::kF32:
    case DType::kBF16:
    case DType::kI32: split_at(0, 4, 4); break;
  }
  if (dtype == DType::kQ5_0 || dtype == DType::kQ5_1) fifth_bits_ = fields_[1].begin;
}

void PanelLayout::pack(const std::byte* rows, int row_count, std::byte* panel) const {
  const auto lanes = static_cast<std::size_t>(lanes_);
  const auto count = static_cast<std::size_t>(row_count);
  for (std::size_t start = 0; start < row_bytes_; start += block_bytes_) {
    std::byte* block = panel + start * lanes;
    const std::size_t present = std::min(block_bytes_, row_bytes_ - start);
    // The next panel's rows usually follow. Read in order, they arrive far faster than side by side.
    const std::uintptr_t ahead = reinterpret_cast<std::uintptr_t>(rows) + (row_bytes_ + start) * lanes;
    for (std::size_t at = 0; at < block_bytes_ * lanes; at += 64) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not leave its object.
      __builtin_prefetch(reinterpret_cast<const void*>(ahead + at), 0, 2);
    }
    if (count < lanes || present < block_bytes_) std::memset(block, 0, block_bytes_ * lanes);
    for (const Fields& fields : fields_) {
      const std::byte* from = rows + start + fields.begin;
      const std::size_t size = std::min(fields.end, present) - fields.begin;
      std::byte* to = block + fields.begin * lanes;
      if (fields.width == 4) interleave<4>(from, row_bytes_, count, size, lanes, to);
      if (fields.width == 2) interleave<2>(from, row_bytes_, count, size, lanes, to);
      if (fields.width == 1) interleave<1>(from, row_bytes_, count, size, lanes, to);
    }
    for (std::size_t lane = 0; fifth_bits_ != 0 && lane < count; ++lane) {
      permute_fifth_bits(block + fifth_bits_ * lanes + 4 * lane);
    }
  }
}

void PanelLayout::unpack_row(const std::byte* panel, int lane, std::byte* row) const {
  const auto lanes = static_cast<std::size_t>(lanes_);
  for (std::size_t start = 0; start < row_bytes_; start += block_bytes_) {
    for (const Fields& fields : fields_) {
      const std::size_t end = std::min(start + fields.end, row_bytes_);
      for (std::size_t at = start + fields.begin; at < end; at += fields.width) {
        const std::byte* piece = panel + at * lanes + static_cast<std::size_t>(lane) * fields.width;
        for (std::size_t i = 0; i < fields.width && at + i < end; ++i) row[at + i] = piece[i];
      }
    }
    if (fifth_bits_ != 0) restore_fifth_bits(row + start + fifth_bits_);
  }
}

}  // namespace keel::kernels
