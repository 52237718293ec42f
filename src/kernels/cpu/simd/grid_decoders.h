#pragma once

#include "kernels/cpu/simd/block_decoders.h"

// The decoders of the types from IQ1 to IQ3. Their codes are points of a grid; see tensor/codebooks.h.
//
// The panels keep the indices, because plain codes would take up to half as much memory again. A gather for
// each lane is slow, so a decoder looks up all the points of a block at once, two in each lane. It unpacks
// them for the tiles of other types, also for one token. That keeps its code to one short loop.

namespace keel::kernels {

/// Replaces each of the 16-bit indices by its point.
template <class V, std::size_t Size, int Count>
KEEL_INLINE void look_up_points(const std::uint16_t (&grid)[Size], Words<V> (&pairs)[Count]) {
  if constexpr (requires { requires Size <= V::kMostPermutedShorts; }) {
#pragma GCC unroll 1
    for (Words<V>& pair : pairs)
      pair = as<Words<V>>(V::template permute_shorts<Size>(grid, as<Shorts<V>>(pair)));
  } else {
    using Entry [[gnu::may_alias]] = std::uint16_t;
    auto* entries = reinterpret_cast<Entry*>(pairs);
    asm volatile("" : "+r"(entries) : : "memory");  // Or the compiler takes the vectors apart in registers.
#pragma GCC unroll 16
    for (int i = 0; i < Count * 2 * V::kLanes; ++i) entries[i] = grid[entries[i]];
  }
}

/// A block whose points have `PointSize` values. `j` counts its sub-blocks of 32 values. The decoder has
///
///   indices(j, k)           the indices of points k and k + 2 of sub-block j, for k of 0 and 1, or 4 and 5
///   details(j)              a word with whatever else the codes need
///   levels(codes, details, step)  the product's codes for a point's codes
///   half_multiple(j, half)  n, where the multiple of 16 values is 2n + 1
template <class V, DType Type, const auto& Grid, int PointSize, int Group, int Offset>
struct GridBlock : Superblock<V, Type, Group, Offset, false> {
  using W = Words<V>;

  template <class Unpacked>
  KEEL_INLINE void unpack(Unpacked& out) const {
    constexpr int kPairs = 16 / PointSize;
    constexpr int kWidth = 16 / PointSize;
    const auto& self = static_cast<const BlockDecoder<V, Type>&>(*this);
    W pairs[8 * kPairs];
    KEEL_UNROLL for (int i = 0; i < 8 * kPairs; ++i) pairs[i] =
        self.indices(i / kPairs, i % kPairs / 2 * 4 + i % 2);
    look_up_points<V>(Grid, pairs);
#pragma GCC unroll 1
    for (int j = 0; j < 8; ++j) {
      const W details = self.details(j);
      KEEL_UNROLL for (int step = 0; step < 8; ++step) {
        const int k = 4 * step / PointSize;
        const W point = pairs[j * kPairs + k / 4 * 2 + k % 2] >> (16 * (k / 2 % 2));
        const W codes = V::join_shorts(point, point >> kWidth) >> (4 * step % PointSize);
        out.step_codes[8 * j + step] =
            this->split(self.levels(codes & ((1U << kWidth) - 1) * 0x01010101U, details, step));
      }
      KEEL_UNROLL for (int group = 0; group < 32 / Group; ++group) out.multiples[32 / Group * j + group] =
          this->as_multiple(self.half_multiple(j, group * Group / 16) << 1 | 1);
    }
    out.factors[0] = self.scale();
  }

  /// Bytes k and k + 2 from `offset` on, each in a half of its lane.
  KEEL_INLINE W byte_pair(int offset, int k) const {
    return this->word(offset + k / 4 * 4) >> (8 * (k % 2)) & 0x00FF00FFU;
  }
  /// The bits of a field of bytes from bit `first` on, up to the end of their word.
  KEEL_INLINE W bits_from(int offset, int first) const {
    return this->word(offset + first / 32 * 4) >> (first % 32);
  }
  /// A number of 32 bits, which has the host's byte order.
  KEEL_INLINE W number(int offset) const { return load_vector<W>(this->at(offset)); }
};

/// A block whose codes stand for magnitudes, and whose `details` are 32 sign bits.
template <class V, DType Type, const auto& Grid, int PointSize, const std::int8_t (&Levels)[16], int Group,
          int Offset>
struct SignedGridBlock : GridBlock<V, Type, Grid, PointSize, Group, Offset> {
  using W = Words<V>;

  KEEL_INLINE W levels(W codes, W signs, int step) const {
    const auto positive = as<Bytes<V>>(look_up<Levels, Offset, V>(codes));
    return as<W>(this->four_bits_apart(signs, step) != 0 ? static_cast<std::uint8_t>(2 * Offset) - positive
                                                         : positive);
  }

  /// Gives the seven signs in each byte an eighth, which makes the number of negative values even.
  KEEL_INLINE static W with_parity(W signs) {
    W parity = signs ^ signs << 4;
    parity ^= parity << 2;
    return signs | ((parity ^ parity << 1) & 0x80808080U);
  }
  /// The same for four runs of seven bits.
  KEEL_INLINE static W unpack_signs(W bits) {
    const W halves = V::join_shorts(bits, bits >> 14);
    return with_parity((halves & 0x007F007FU) | (halves << 1 & 0x7F007F00U));
  }
};

/// For magnitudes up to 64. A sum of 16 bits holds 8 of their products, which is still faster than wider
/// codes.
template <class V, DType Type, const auto& Grid, int PointSize, const std::int8_t (&Levels)[16], int Group>
using WideGridBlock = std::conditional_t<V::kByteDot == ByteDot::kNone && V::kLanes <= 8,
                                         SignedGridBlock<V, Type, Grid, PointSize, Levels, 8, 64>,
                                         SignedGridBlock<V, Type, Grid, PointSize, Levels, Group, 128>>;

template <class V>
struct BlockDecoder<V, DType::kIQ2_XXS> : WideGridBlock<V, DType::kIQ2_XXS, kIq2XxsGrid, 8, kIq2Levels, 32> {
  KEEL_INLINE auto indices(int j, int k) const { return this->byte_pair(2 + 8 * j, k); }
  KEEL_INLINE auto details(int j) const { return this->unpack_signs(this->number(6 + 8 * j)); }
  KEEL_INLINE auto half_multiple(int j, int /*half*/) const { return this->number(6 + 8 * j) >> 28; }
  KEEL_INLINE auto scale() const { return this->half(0) * 0.125F; }
};

template <class V>
struct BlockDecoder<V, DType::kIQ2_XS> : WideGridBlock<V, DType::kIQ2_XS, kIq2XsGrid, 8, kIq2Levels, 16> {
  KEEL_INLINE auto indices(int j, int k) const { return pair(j, k) & 0x01FF01FFU; }
  KEEL_INLINE auto details(int j) const {
    return this->with_parity((pair(j, 0) >> 9 & 0x007F007FU) | (pair(j, 1) >> 1 & 0x7F007F00U));
  }
  KEEL_INLINE auto half_multiple(int j, int half) const { return this->bits_from(66, 8 * j + 4 * half) & 15; }
  KEEL_INLINE auto scale() const { return this->half(0) * 0.125F; }
  KEEL_INLINE auto pair(int j, int k) const {
    return V::join_shorts(V::load_u16(this->at(2 + 8 * j + 2 * k)), V::load_u16(this->at(6 + 8 * j + 2 * k)));
  }
};

template <class V>
struct BlockDecoder<V, DType::kIQ2_S> : WideGridBlock<V, DType::kIQ2_S, kIq2SGrid, 8, kIq2Levels, 16> {
  KEEL_INLINE auto indices(int j, int k) const {
    const auto high = this->bits_from(66, 8 * j);
    return this->byte_pair(2 + 4 * j, k) | (V::join_shorts(high, high >> 4) << (8 - 2 * k) & 0x03000300U);
  }
  KEEL_INLINE auto details(int j) const { return this->word(34 + 4 * j); }
  KEEL_INLINE auto half_multiple(int j, int half) const { return this->bits_from(74, 8 * j + 4 * half) & 15; }
  KEEL_INLINE auto scale() const { return this->half(0) * 0.125F; }
};

template <class V>
struct BlockDecoder<V, DType::kIQ3_XXS>
    : WideGridBlock<V, DType::kIQ3_XXS, kIq3XxsGrid, 4, kIq3XxsLevels, 32> {
  KEEL_INLINE auto indices(int j, int k) const { return this->byte_pair(2 + 8 * j, k); }
  KEEL_INLINE auto details(int j) const { return this->unpack_signs(this->number(66 + 4 * j)); }
  KEEL_INLINE auto half_multiple(int j, int /*half*/) const { return this->number(66 + 4 * j) >> 28; }
  KEEL_INLINE auto scale() const { return this->half(0) * 0.25F; }
};

template <class V>
struct BlockDecoder<V, DType::kIQ3_S> : SignedGridBlock<V, DType::kIQ3_S, kIq3SGrid, 4, kIq3SLevels, 32, 16> {
  KEEL_INLINE auto indices(int j, int k) const {
    const auto high = this->bits_from(66, 8 * j);
    return this->byte_pair(2 + 8 * j, k) | (V::join_shorts(high, high >> 2) << (8 - k) & 0x01000100U);
  }
  KEEL_INLINE auto details(int j) const { return this->word(74 + 4 * j); }
  KEEL_INLINE auto half_multiple(int j, int /*half*/) const { return this->bits_from(106, 4 * j) & 15; }
  KEEL_INLINE auto scale() const { return this->half(0); }
};

/// In eighths, a value of IQ1 is 8 * (code - 1), less 1 where `lowered` is not zero and plus 1 elsewhere.
template <class V, std::uint32_t Offset>
KEEL_INLINE Words<V> iq1_levels(Words<V> codes, Words<V> lowered) {
  using W = Words<V>;
  return (codes << 3) +
         (lowered != 0 ? splat<W>((Offset - 9) * 0x01010101U) : splat<W>((Offset - 7) * 0x01010101U));
}

template <class V>
struct BlockDecoder<V, DType::kIQ1_S> : GridBlock<V, DType::kIQ1_S, kIq1Grid, 8, 32, 16> {
  KEEL_INLINE auto indices(int j, int k) const {
    const auto high = details(j);
    return this->byte_pair(2 + 4 * j, k) | (V::join_shorts(high, high >> 6) << (8 - 3 * k) & 0x07000700U);
  }
  KEEL_INLINE auto details(int j) const { return V::load_u16(this->at(34 + 2 * j)); }
  KEEL_INLINE auto levels(Words<V> codes, Words<V> details, int /*step*/) const {
    return iq1_levels<V, 16>(codes, details & 0x8000);
  }
  KEEL_INLINE auto half_multiple(int j, int /*half*/) const { return details(j) >> 12 & 7; }
  KEEL_INLINE auto scale() const { return this->half(0) * 0.125F; }
};

template <class V>
struct BlockDecoder<V, DType::kIQ1_M> : GridBlock<V, DType::kIQ1_M, kIq1Grid, 8, 16, 32> {
  KEEL_INLINE auto indices(int j, int k) const {
    const auto high = details(j);
    return this->byte_pair(4 * j, k) | (V::join_shorts(high, high >> 8) << (8 - 4 * k) & 0x07000700U);
  }
  KEEL_INLINE auto details(int j) const { return this->bits_from(32, 16 * j); }
  KEEL_INLINE auto levels(Words<V> codes, Words<V> details, int step) const {
    return iq1_levels<V, 32>(codes, details & 8U << (4 * (step / 2)));
  }
  KEEL_INLINE auto half_multiple(int j, int half) const {
    return scales(j / 2) >> (6 * (j % 2) + 3 * half) & 7;
  }
  KEEL_INLINE auto scale() const {
    const auto bits = scales(0) >> 12 | scales(1) >> 12 << 4 | scales(2) >> 12 << 8 | scales(3) >> 12 << 12;
    std::uint16_t halves[V::kLanes];
    for (int lane = 0; lane < V::kLanes; ++lane) halves[lane] = static_cast<std::uint16_t>(bits[lane]);
    return V::load_f16(halves) * 0.125F;
  }
  KEEL_INLINE auto scales(int index) const { return V::load_u16(this->at(48 + 2 * index)); }
};

}  // namespace keel::kernels
