#pragma once

#include <bit>

#include "kernels/cpu/simd/float_product.h"
#include "kernels/cpu/simd/integer_product.h"
#include "kernels/cpu/simd/panel_block.h"

namespace keel::kernels {

template <class V, int ElementBytes, class Step = SingleStep<V>>
using FloatBlock = PanelBlock<V, FloatProduct<V, Step>, kSlice * ElementBytes>;

template <class V>
struct F32Decoder : FloatBlock<V, 4> {
  KEEL_INLINE auto values(int step) const { return load_vector<Floats<V>>(this->at(4 * step)); }
};

template <class V>
struct F16Decoder : FloatBlock<V, 2> {
  KEEL_INLINE auto values(int step) const { return this->half(2 * step); }
  /// Of a row's two elements in a vector of them, as it is loaded from the block.
  KEEL_INLINE static auto larger_of_row(Shorts<V> magnitudes) {
    const auto* elements = reinterpret_cast<const std::uint16_t*>(&magnitudes);
    return larger(as<Ints<V>>(V::load_f16(elements)), as<Ints<V>>(V::load_f16(elements + V::kLanes)));
  }
};

template <class V>
struct BF16Decoder : FloatBlock<V, 2> {
  KEEL_INLINE auto values(int step) const {
    const auto pair = load_vector<Words<V>>(this->at(4 * (step / 2)));
    const bool in_low_half = (step % 2 == 0) == (std::endian::native == std::endian::little);
    return as<Floats<V>>(in_low_half ? pair << 16 : pair & 0xFFFF0000U);
  }
  KEEL_INLINE static auto larger_of_row(Shorts<V> magnitudes) {
    return larger(as<Ints<V>>(as<Words<V>>(magnitudes) << 16), as<Ints<V>>(magnitudes));
  }
};

template <class V>
struct BF16PairDecoder : FloatBlock<V, 2, Bf16PairStep<V>> {
  KEEL_INLINE auto values(int step) const { return this->word(4 * step); }
};

/// F16 or BF16 as 16-bit integers, with a power of two for the block. What is within 2^4 (F16) or 2^7
/// (BF16) of the block's largest value is exact, and the rest is within 2^-15 of that value.
template <class V, class FloatDecoder>
struct FixedPointDecoder {
  using Product = IntegerProduct<V, GroupDots<V, FixedPointDot<V>, kSlice, 0>, false>;
  static constexpr std::size_t kBytes = FloatDecoder::kBytes;
  static constexpr bool kIsFixedPoint = true;

  FloatDecoder floats;
  Rounding<V> rounding;

  KEEL_INLINE void open(const std::byte* start) {
    floats.open(start);
    Shorts<V> top{};
    KEEL_UNROLL for (int i = 0; i < kSlice; i += 2) top =
        larger(top, load_vector<Shorts<V>>(floats.at(2 * i)) & 0x7FFF);
    rounding = Rounding<V>::to_bits(15, as<Floats<V>>(FloatDecoder::larger_of_row(top)));
  }
  KEEL_INLINE typename Product::Dot::Codes codes(int step) const {
    return {pair(4 * step), pair(4 * step + 1)};
  }
  KEEL_INLINE auto scale() const { return rounding.scale; }
  KEEL_INLINE auto pair(int first) const {
    return V::join_shorts(rounding.biased(floats.values(first)), rounding.biased(floats.values(first + 2)));
  }
};

}  // namespace keel::kernels
