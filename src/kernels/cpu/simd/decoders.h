#pragma once

#include <bit>

#include "kernels/cpu/simd/float_product.h"
#include "kernels/cpu/simd/integer_product.h"
#include "tensor/codecs.h"

// One decoder per weight type. Each reads a block of a panel (see PanelLayout) by the byte offsets of
// the canonical block, and is a source of weights for its `Product`. Every index is a constant once
// the loops are unrolled.

namespace keel::kernels {

template <class V, class ProductType, int Values, int Bytes>
struct PanelBlock {
  using Product = ProductType;
  using F = Floats<V>;
  using W = Words<V>;
  static constexpr int kSlices = Values / kSlice;
  static constexpr std::size_t kBytes = std::size_t{Bytes} * V::kLanes;

  const std::byte* block;

  KEEL_INLINE const std::byte* at(int offset) const { return block + std::ptrdiff_t{offset} * V::kLanes; }
  KEEL_INLINE F half(int offset) const { return V::load_f16(at(offset)); }
  KEEL_INLINE W word(int offset) const { return V::load_words(at(offset)); }

  /// In each of four bytes: the `index`-th group of `width` bits, moved to bit `to`.
  KEEL_INLINE W bits(int offset, int width, int index, int to = 0) const {
    const int from = width * index;
    const W moved = from >= to ? word(offset) >> (from - to) : word(offset) << (to - from);
    return moved & (((1U << width) - 1) << to) * 0x01010101U;
  }
  /// Values 0 to 15 are the low nibbles of 16 bytes, and 16 to 31 the high ones.
  KEEL_INLINE W nibbles(int offset, int step) const { return bits(offset + 4 * (step % 4), 4, step / 4); }
  /// K-quants: each run of 32 bytes holds 8 / width runs of 32 values, lowest bits first.
  KEEL_INLINE W plane(int offset, int width, int step, int to = 0) const {
    const int runs = 8 / width;
    return bits(offset + 32 * (step / 8 / runs) + 4 * (step % 8), width, step / 8 % runs, to);
  }

  KEEL_INLINE static W byte(W bytes, int index) { return bytes >> (8 * index) & 0xFF; }
  KEEL_INLINE static F times(F factor, W integers) { return factor * to_floats<V>(integers); }
  KEEL_INLINE static auto split(W codes) { return Product::Dot::split(codes); }
};

template <class V, int Group, int Offset, bool Biased, int Values, int Bytes>
using CodedBlock = PanelBlock<V, IntegerProduct<V, Group, Offset, Biased>, Values, Bytes>;

template <class V, int ElementBytes, class Step = SingleStep<V>>
using FloatBlock = PanelBlock<V, FloatProduct<V, Step>, kSlice, kSlice * ElementBytes>;

/// A table of signed values, as unsigned codes.
template <const std::int8_t (&Values)[16], int Offset, class V>
KEEL_INLINE Words<V> look_up(Words<V> nibbles) {
  using Table = std::uint8_t __attribute__((vector_size(16)));
  return V::look_up(load_vector<Table>(Values) + static_cast<std::uint8_t>(Offset), nibbles);
}

template <class V>
struct F32Decoder : FloatBlock<V, 4> {
  KEEL_INLINE auto values(int step) const { return load_vector<Floats<V>>(this->at(4 * step)); }
};

template <class V>
struct F16Decoder : FloatBlock<V, 2> {
  KEEL_INLINE auto values(int step) const { return this->half(2 * step); }
};

template <class V>
struct BF16Decoder : FloatBlock<V, 2> {
  KEEL_INLINE auto values(int step) const {
    const auto pair = load_vector<Words<V>>(this->at(4 * (step / 2)));
    const bool in_low_half = (step % 2 == 0) == (std::endian::native == std::endian::little);
    return as<Floats<V>>(in_low_half ? pair << 16 : pair & 0xFFFF0000U);
  }
};

template <class V>
struct BF16PairDecoder : FloatBlock<V, 2, Bf16PairStep<V>> {
  KEEL_INLINE auto values(int step) const { return this->word(4 * step); }
};

template <class V>
struct Q4_0Decoder : CodedBlock<V, 32, 8, false, 32, 18> {
  KEEL_INLINE auto codes(int step) const { return this->nibbles(2, step); }
  KEEL_INLINE auto scale(int /*group*/) const { return this->half(0); }
};

template <class V>
struct Q4_1Decoder : CodedBlock<V, 32, 0, true, 32, 20> {
  KEEL_INLINE auto codes(int step) const { return this->nibbles(4, step); }
  KEEL_INLINE auto scale(int /*group*/) const { return this->half(0); }
  KEEL_INLINE auto bias(int /*group*/) const { return this->half(2); }
};

template <class V>
struct Q5_0Decoder : CodedBlock<V, 32, 16, false, 32, 22> {
  KEEL_INLINE auto codes(int step) const { return this->nibbles(6, step) | this->bits(2, 1, step, 4); }
  KEEL_INLINE auto scale(int /*group*/) const { return this->half(0); }
};

/// Five-bit codes are centred so that their sums fit 16 bits, and the bias makes up for it.
template <class V>
struct Q5_1Decoder : CodedBlock<V, 32, 16, true, 32, 24> {
  KEEL_INLINE auto codes(int step) const { return this->nibbles(8, step) | this->bits(4, 1, step, 4); }
  KEEL_INLINE auto scale(int /*group*/) const { return this->half(0); }
  KEEL_INLINE auto bias(int group) const {
    return V::fma(scale(group), splat<Floats<V>>(16.0F), this->half(2));
  }
};

/// With 8-bit activations their rounding would outweigh that of these weights, so each 16 get a scale.
template <class V>
struct Q8_0Decoder : CodedBlock<V, V::kByteDot == ByteDot::kNone ? 32 : 16, 128, false, 32, 34> {
  KEEL_INLINE auto codes(int step) const { return this->split(this->word(2 + 4 * step) ^ 0x80808080U); }
  KEEL_INLINE auto scale(int /*group*/) const { return this->half(0); }
};

template <class V>
struct IQ4_NLDecoder : CodedBlock<V, 32, 128, false, 32, 18> {
  KEEL_INLINE auto codes(int step) const {
    return this->split(look_up<kIq4Values, 128, V>(this->nibbles(2, step)));
  }
  KEEL_INLINE auto scale(int /*group*/) const { return this->half(0); }
};

template <class V>
struct MXFP4Decoder : CodedBlock<V, 32, 16, false, 32, 17> {
  KEEL_INLINE auto codes(int step) const { return look_up<kMxfp4Values, 16, V>(this->nibbles(1, step)); }
  /// 2^(e - 128), which is subnormal for e below 2.
  KEEL_INLINE auto scale(int /*group*/) const {
    const auto e = V::load_i8(this->at(0)) & 0xFF;
    return as<Floats<V>>(larger((e - 1) * (1 << 23), (e + 1) * (1 << 21)));
  }
};

template <class V>
struct Q2_KDecoder : CodedBlock<V, 16, 0, true, 256, 84> {
  KEEL_INLINE auto codes(int step) const { return this->plane(16, 2, step); }
  KEEL_INLINE auto scale(int group) const { return this->times(this->half(80), four_bits(0, group)); }
  KEEL_INLINE auto bias(int group) const { return this->times(-this->half(82), four_bits(1, group)); }
  KEEL_INLINE auto four_bits(int which, int group) const {
    return this->byte(this->bits(group / 4 * 4, 4, which), group % 4);
  }
};

template <class V>
struct Q3_KDecoder : CodedBlock<V, 16, 4, false, 256, 110> {
  KEEL_INLINE auto codes(int step) const { return this->plane(32, 2, step) | this->plane(0, 1, step, 2); }
  KEEL_INLINE auto scale(int group) const {
    const auto four = this->bits(96 + group % 8 / 4 * 4, 4, group / 8) | this->bits(104, 2, group / 4, 4);
    return this->times(this->half(108), this->byte(four, group % 4) - 32);
  }
};

/// Q4_K and Q5_K, which have a 6-bit scale and minimum for each group.
template <class V, int Offset, int Bytes>
struct SixBitScales : CodedBlock<V, 32, Offset, true, 256, Bytes> {
  KEEL_INLINE auto scale(int group) const { return this->times(this->half(0), six_bits(0, group)); }
  KEEL_INLINE auto bias(int group) const {
    const auto bias = this->times(-this->half(2), six_bits(1, group));
    return Offset == 0 ? bias : V::fma(scale(group), splat<Floats<V>>(float{Offset}), bias);
  }
  KEEL_INLINE auto six_bits(int which, int group) const {
    const int own = 4 + 4 * which;
    return this->byte(group < 4 ? this->bits(own, 6, 0) : this->bits(12, 4, which) | this->bits(own, 2, 3, 4),
                      group % 4);
  }
};

template <class V>
struct Q4_KDecoder : SixBitScales<V, 0, 144> {
  KEEL_INLINE auto codes(int step) const { return this->plane(16, 4, step); }
};

template <class V>
struct Q5_KDecoder : SixBitScales<V, 16, 176> {
  KEEL_INLINE auto codes(int step) const { return this->plane(48, 4, step) | this->plane(16, 1, step, 4); }
};

template <class V>
struct Q6_KDecoder : CodedBlock<V, 16, 32, false, 256, 210> {
  KEEL_INLINE auto codes(int step) const {
    return this->bits(64 * (step / 32) + 4 * (step % 16), 4, step / 16 % 2) | this->plane(128, 2, step, 4);
  }
  KEEL_INLINE auto scale(int group) const {
    const auto at_top = as<Ints<V>>(this->word(192 + group / 4 * 4) << (24 - 8 * (group % 4)));
    return this->half(208) * to_floats<V>(at_top >> 24);
  }
};

template <class V>
struct IQ4_XSDecoder : CodedBlock<V, 32, 128, false, 256, 136> {
  KEEL_INLINE auto codes(int step) const {
    return this->split(look_up<kIq4Values, 128, V>(this->nibbles(8 + 16 * (step / 8), step % 8)));
  }
  KEEL_INLINE auto scale(int group) const {
    const auto low = this->word(4) >> (4 * group) & 15;
    const auto high = V::load_u16(this->at(2)) >> (2 * group) & 3;
    return this->times(this->half(0), (low | high << 4) - 32);
  }
};

}  // namespace keel::kernels
