#pragma once

#include <bit>

#include "kernels/cpu/simd/float_product.h"
#include "kernels/cpu/simd/integer_product.h"
#include "kernels/cpu/simd/panel_block.h"

namespace keel::kernels {

template <class V, int ElementBytes, class Step = SingleStep<V>>
using FloatBlock = PanelBlock<V, FloatProduct<V, Step>, kSlice * ElementBytes>;

/// The largest magnitudes among the vectors of a block of 16-bit floats. Each row has two of them.
template <class V, class Block>
KEEL_INLINE Shorts<V> largest_shorts(const Block& block) {
  Shorts<V> top{};
  KEEL_UNROLL for (int i = 0; i < kSlice; i += 2) top =
      larger(top, load_vector<Shorts<V>>(block.at(2 * i)) & 0x7FFF);
  return top;
}

/// Widens the first or the second half of a vector of F16.
template <class V>
KEEL_INLINE Floats<V> widen_half(Shorts<V> halves, int which) {
  return V::load_f16(reinterpret_cast<const std::uint16_t*>(&halves) + which * V::kLanes);
}
template <class V>
KEEL_INLINE Ints<V> larger_half(Shorts<V> magnitudes) {
  return larger(as<Ints<V>>(widen_half<V>(magnitudes, 0)), as<Ints<V>>(widen_half<V>(magnitudes, 1)));
}

template <class V>
struct F32Decoder : FloatBlock<V, 4> {
  KEEL_INLINE auto values(int step) const { return load_vector<Floats<V>>(this->at(4 * step)); }
};

template <class V>
struct F16Decoder : FloatBlock<V, 2> {
  KEEL_INLINE auto values(int step) const { return this->half(2 * step); }
  /// The largest magnitude in each row, as the bits of a float.
  KEEL_INLINE Ints<V> largest() const { return larger_half<V>(largest_shorts<V>(*this)); }
};

template <class V>
struct BF16Decoder : FloatBlock<V, 2> {
  KEEL_INLINE auto values(int step) const {
    const auto pair = load_vector<Words<V>>(this->at(4 * (step / 2)));
    const bool in_low_half = (step % 2 == 0) == (std::endian::native == std::endian::little);
    return as<Floats<V>>(in_low_half ? pair << 16 : pair & 0xFFFF0000U);
  }
  KEEL_INLINE Ints<V> largest() const {
    const Shorts<V> magnitudes = largest_shorts<V>(*this);
    return larger(as<Ints<V>>(as<Words<V>>(magnitudes) << 16), as<Ints<V>>(magnitudes));
  }
};

template <class V>
struct BF16PairDecoder : FloatBlock<V, 2, Bf16PairStep<V>> {
  KEEL_INLINE auto values(int step) const { return this->word(4 * step); }
};

/// E4M3, with an F32 scale for each 64 values if `Scaled`. The codes become the F16 numbers of 1/256 their
/// value, which are the `unscaled` values.
template <class V, bool Scaled>
struct F8Decoder
    : PanelBlock<V, FloatProduct<V, SingleStep<V>>, Scaled ? 4 + 2 * kSlice : kSlice, 1 + Scaled> {
  KEEL_INLINE auto values(int step) const { return unscaled(step) * factor(); }
  KEEL_INLINE auto unscaled(int step) const {
    const Shorts<V> pairs = quad(step / 4);
    const bool in_low_byte = (step % 2 == 0) == (std::endian::native == std::endian::little);
    return widen_half<V>(to_f16(in_low_byte ? pairs << 8 : pairs), step / 2 % 2);
  }
  KEEL_INLINE Floats<V> factor() const {
    return Scaled ? load_vector<Floats<V>>(this->at(0)) * 256.0F : splat<Floats<V>>(256.0F);
  }
  KEEL_INLINE Ints<V> largest() const {
    Bytes<V> top{};
    KEEL_UNROLL for (int i = 0; i < kSlice / 4; ++i) top = larger(top, as<Bytes<V>>(quad(i)) & 0x7F);
    return larger_half<V>(to_f16(larger(as<Shorts<V>>(top), as<Shorts<V>>(top) << 8)));
  }

  /// Four values of each row, as two runs of pairs.
  KEEL_INLINE Shorts<V> quad(int index) const {
    return load_vector<Shorts<V>>(this->at((Scaled ? 4 + kSlice * this->slice : 0) + 4 * index));
  }
  /// Converts the codes in the high bytes. Only in NaN does adding 1 to the code carry into F16's top
  /// exponent bit.
  KEEL_INLINE static Shorts<V> to_f16(Shorts<V> codes) {
    const Shorts<V> halves = as<Shorts<V>>(as<typename V::SignedShorts>(codes) >> 1) & 0xBF80;
    return halves | ((halves + 0x80) & 0x4000);
  }
};

/// Floats as 16-bit integers, with a power of two for the block. What is within 2^4 (F16), 2^7 (BF16) or 2^11
/// (E4M3) of the block's largest value is exact, and the rest is within 2^-15 of that value.
template <class V, class FloatDecoder>
struct FixedPointDecoder {
  using Product = IntegerProduct<V, GroupDots<V, FixedPointDot<V>, kSlice, 0>, false>;
  static constexpr std::size_t kBytes = FloatDecoder::kBytes;
  static constexpr bool kIsFixedPoint = true;
  static constexpr bool kHasFactor = requires(FloatDecoder decoder) { decoder.factor(); };

  FloatDecoder floats;
  Rounding<V> rounding;

  KEEL_INLINE void open(const std::byte* start, std::int64_t number) {
    floats.open(start, number);
    rounding = Rounding<V>::to_bits(15, as<Floats<V>>(floats.largest()));
  }
  KEEL_INLINE typename Product::Dot::Codes codes(int step) const {
    return {pair(4 * step), pair(4 * step + 1)};
  }
  KEEL_INLINE auto scale() const {
    if constexpr (kHasFactor) return rounding.scale * floats.factor();
    return rounding.scale;
  }
  KEEL_INLINE auto pair(int first) const { return V::join_shorts(rounded(first), rounded(first + 2)); }
  KEEL_INLINE auto rounded(int step) const {
    if constexpr (kHasFactor) return rounding.biased(floats.unscaled(step));
    return rounding.biased(floats.values(step));
  }
};

/// The decoder that multiplies a type in floats, or void if its codes are integers.
template <class V, DType Type>
using FloatDecoderOf = std::conditional_t<
    Type == DType::kF16, F16Decoder<V>,
    std::conditional_t<Type == DType::kBF16, BF16Decoder<V>,
                       std::conditional_t<Type == DType::kF8_E4M3 || Type == DType::kF8_B64,
                                          F8Decoder<V, Type == DType::kF8_B64>, void>>>;

}  // namespace keel::kernels
