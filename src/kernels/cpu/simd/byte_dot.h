#pragma once

#include "kernels/cpu/simd/vectors.h"

// Exact sums of products of unsigned weight codes and rounded activations, four of each per lane and
// step. All ways share one interface:
//
//   Dot::store(words, rounded);       // Activations up to kLargest, in kWords words per step.
//   Sum sum = Dot::start(seed);
//   sum = Dot::add(sum, Dot::split(bytes), words);  ...  Ints total = Dot::total(sum);
//   multiplied = Dot::add_multiple(multiplied, sum, Dot::multiple(signed_bytes));
//
// The seed takes a constant `offset` off every code. It is made from the activations alone: from the
// sums of the first two, and of the last two, in all their steps. A NaN among them gives any seed, so what
// follows must wrap instead of overflowing. The NaN reaches the result through its scale.

namespace keel::kernels {

template <class V>
struct ByteActivations {
  static constexpr float kLargest = 127;
  static constexpr int kWords = 1;
  using Codes = Words<V>;

  KEEL_INLINE static void store(std::uint32_t* words, Words<V> rounded) { V::store_bytes(words, rounded); }
  KEEL_INLINE static Codes split(Words<V> bytes) { return bytes; }
};

template <class V>
struct WideSum {
  using Sum = Ints<V>;

  KEEL_INLINE static std::uint32_t seed(std::uint32_t offset, std::uint32_t first_pairs,
                                        std::uint32_t last_pairs) {
    return -offset * (first_pairs + last_pairs);
  }
  KEEL_INLINE static Sum start(std::uint32_t seed) { return as<Sum>(splat<Words<V>>(seed)); }
  KEEL_INLINE static Ints<V> total(Sum sum) { return sum; }

  using Multiple = Floats<V>;
  using Multiplied = Floats<V>;
  KEEL_INLINE static Multiple multiple(Words<V> integers) { return to_floats<V>(integers); }
  KEEL_INLINE static Multiplied add_multiple(Multiplied others, Sum sum, Multiple multiple) {
    return V::pinned(V::fma(to_floats<V>(sum), multiple, others));
  }
};

/// With an instruction that multiplies four bytes and accumulates in 32 bits.
template <class V>
struct QuadDot : ByteActivations<V>, WideSum<V> {
  KEEL_INLINE static Ints<V> add(Ints<V> sum, Words<V> codes, const std::uint32_t* x) {
    // Unless they are pinned, GCC loads the codes anew for each token.
    return V::pinned(V::dot_bytes(sum, V::pinned(codes), splat<Words<V>>(*x)));
  }
};

/// Sums the multiples in integers, as a matrix unit does. That takes one more instruction than in floats.
template <class V>
struct ExactQuadDot : QuadDot<V> {
  using Multiple = Ints<V>;
  using Multiplied = Ints<V>;
  KEEL_INLINE static Multiple multiple(Words<V> integers) { return as<Multiple>(integers); }
  KEEL_INLINE static Multiplied add_multiple(Multiplied others, Ints<V> sum, Multiple multiple) {
    return V::pinned(as<Multiplied>(as<Words<V>>(others) + as<Words<V>>(sum) * as<Words<V>>(multiple)));
  }
};

/// For codes of all 8 bits, where that instruction is signed. Flipping their top bit takes off the offset.
template <class V>
struct SignedQuadDot : QuadDot<V> {
  KEEL_INLINE static Words<V> split(Words<V> bytes) { return bytes ^ 0x80808080U; }
};

/// Accumulates pairs of products in 16 bits, and widens only once. The sums may wrap on the way: they
/// are right in the end if steps * max |code - offset| <= 128, since 2 * 128 * 127 < 2^15.
template <class V>
struct PairDot : ByteActivations<V> {
  using Sum = Shorts<V>;

  KEEL_INLINE static std::uint32_t seed(std::uint32_t offset, std::uint32_t first_pairs,
                                        std::uint32_t last_pairs) {
    return (-offset * first_pairs & 0xFFFFU) | -offset * last_pairs << 16;
  }
  KEEL_INLINE static Sum start(std::uint32_t seed) { return as<Sum>(splat<Words<V>>(seed)); }
  KEEL_INLINE static Sum add(Sum sum, Words<V> codes, const std::uint32_t* x) {
    return V::pinned(sum + V::multiply_bytes(codes, splat<Words<V>>(*x)));
  }
  KEEL_INLINE static Ints<V> total(Sum sum) {
    return V::multiply_shorts(as<Words<V>>(sum), splat<Words<V>>(0x10001U));
  }

  using Multiple = Words<V>;
  using Multiplied = Ints<V>;
  KEEL_INLINE static Multiple multiple(Words<V> integers) { return V::join_shorts(integers, integers); }
  KEEL_INLINE static Multiplied add_multiple(Multiplied others, Sum sum, Multiple multiple) {
    return V::pinned(others + V::multiply_shorts(as<Words<V>>(sum), multiple));
  }
};

/// For codes of all 8 bits, whose pairs would saturate. They are multiplied in 16 bits, so the
/// activations get 16 bits too, at no cost. A step's two words hold its values 0 and 2, and 1 and 3. Widening
/// the codes with their sign takes off the offset.
template <class V>
struct ShortDot : WideSum<V> {
  static constexpr float kLargest = 127 * 256;
  static constexpr int kWords = 2;
  struct Codes {
    Words<V> even, odd;
  };

  KEEL_INLINE static void store(std::uint32_t* words, Words<V> rounded) {
    const Words<V> joined = V::join_shorts(rounded, exchange_lanes<V, 2>(rounded));
    KEEL_UNROLL for (int i = 0; i < V::kLanes / 2; ++i) words[i] = joined[i / 2 * 4 + i % 2];
  }
  KEEL_INLINE static Codes split(Words<V> bytes) {
    const auto codes = as<Shorts<V>>(bytes ^ 0x80808080U);
    using Signed = typename V::SignedShorts;
    return {as<Words<V>>(as<Signed>(codes << 8) >> 8), as<Words<V>>(as<Signed>(codes) >> 8)};
  }
  KEEL_INLINE static Ints<V> add(Ints<V> sum, Codes codes, const std::uint32_t* x) {
    return add_pairs(add_pairs(sum, codes.even, x[0]), codes.odd, x[1]);
  }

 private:
  KEEL_INLINE static Ints<V> add_pairs(Ints<V> sum, Words<V> codes, std::uint32_t x) {
    if constexpr (V::kByteDot == ByteDot::kUnsigned) {
      return V::pinned(V::dot_shorts(sum, V::pinned(codes), splat<Words<V>>(x)));
    } else {
      const auto products = as<Words<V>>(V::multiply_shorts(codes, splat<Words<V>>(x)));
      return V::pinned(as<Ints<V>>(as<Words<V>>(sum) + products));
    }
  }
};

/// For signed codes of at most 2^15 - 16. Sums fit 32 bits if the magnitudes of the activations add up to
/// less than 2^16 before rounding.
template <class V>
struct FixedPointDot : ShortDot<V> {};

}  // namespace keel::kernels
