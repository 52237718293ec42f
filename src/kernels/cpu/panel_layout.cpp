#include "kernels/cpu/panel_layout.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/byte_order.h"
#include "base/checked.h"

namespace keel::kernels {
namespace {

/// The size of the pieces in which a field of a block type is interleaved.
constexpr std::size_t piece_width(const BlockField& field) {
  if (field.kind == FieldKind::kE4M3Values) return 2;
  return field.kind == FieldKind::kBytes ? 4 : field.number_size();
}

constexpr bool has_whole_pieces(const DTypeTraits& type) {
  return type.info.block_size == 1 || std::ranges::all_of(type.fields, [](const BlockField& field) {
           return field.size % piece_width(field) == 0;
         });
}

#define KEEL_DTYPE(name, ...)                                \
  static_assert(has_whole_pieces(traits_of(DType::k##name)), \
                "The packed bytes of " #name " are not whole words, which a CPU panel needs");
#include "tensor/dtypes.def"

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
  // An odd row of BF16 or E4M3 ends in half a pair.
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
      block_bytes_(info(dtype).block_size > 1 ? info(dtype).block_bytes : bytes_of(dtype, kSlice)),
      block_count_(ceil_div(row_bytes_, block_bytes_)),
      fifth_bits_(traits_of(dtype).fields.find(FieldKind::kFifthBits)) {
  if (info(dtype).block_size == 1) {
    const bool has_pairs = dtype == DType::kBF16 || dtype == DType::kF8_E4M3;
    runs_[run_count_++] = {0, block_bytes_, (has_pairs ? 2 : 1) * info(dtype).block_bytes};
    return;
  }
  for (const BlockField& field : traits_of(dtype).fields) {
    const std::size_t width = piece_width(field);
    if (run_count_ == 0 || runs_[run_count_ - 1].width != width)
      runs_[run_count_++] = {field.offset, 0, width};
    runs_[run_count_ - 1].end = field.offset + field.size;
  }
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
    for (const Run& run : runs()) {
      const std::byte* from = rows + start + run.begin;
      const std::size_t size = std::min(run.end, present) - run.begin;
      std::byte* to = block + run.begin * lanes;
      if (run.width == 4) interleave<4>(from, row_bytes_, count, size, lanes, to);
      if (run.width == 2) interleave<2>(from, row_bytes_, count, size, lanes, to);
      if (run.width == 1) interleave<1>(from, row_bytes_, count, size, lanes, to);
    }
    for (std::size_t lane = 0; fifth_bits_ && lane < count; ++lane) {
      permute_fifth_bits(block + *fifth_bits_ * lanes + 4 * lane);
    }
  }
}

void PanelLayout::unpack_row(const std::byte* panel, int lane, std::byte* row) const {
  const auto lanes = static_cast<std::size_t>(lanes_);
  for (std::size_t start = 0; start < row_bytes_; start += block_bytes_) {
    for (const Run& run : runs()) {
      const std::size_t end = std::min(start + run.end, row_bytes_);
      for (std::size_t at = start + run.begin; at < end; at += run.width) {
        const std::byte* piece = panel + at * lanes + static_cast<std::size_t>(lane) * run.width;
        for (std::size_t i = 0; i < run.width && at + i < end; ++i) row[at + i] = piece[i];
      }
    }
    if (fifth_bits_) restore_fifth_bits(row + start + *fifth_bits_);
  }
}

}  // namespace keel::kernels
