#pragma once

#include "kernels/cpu/simd/vectors.h"

// Exact sums of products of unsigned weight codes and signed activation bytes, four of each per lane
// and step. The three ways share one interface:
//
//   Codes codes = Dot::split(bytes);    Sum sum = Dot::start(seed);
//   sum = Dot::add(sum, codes, activations);  ...  Ints total = Dot::total(sum);
//
// The seed takes a constant `offset` off every code. It is made from the activations alone, from the
// sums of the first two and of the last two bytes of all their words.

namespace keel::kernels {

/// With an instruction that multiplies four bytes and accumulates in 32 bits.
template <class V>
struct QuadDot {
  using Codes = Words<V>;
  using Sum = Ints<V>;

  KEEL_INLINE static std::uint32_t seed(int offset, int first_pairs, int last_pairs) {
    return static_cast<std::uint32_t>(-offset * (first_pairs + last_pairs));
  }
  KEEL_INLINE static Codes split(Words<V> bytes) { return bytes; }
  KEEL_INLINE static Sum start(std::uint32_t seed) { return as<Sum>(splat<Words<V>>(seed)); }
  KEEL_INLINE static Sum add(Sum sum, Codes codes, Words<V> x) { return V::dot_bytes(sum, codes, x); }
  KEEL_INLINE static Ints<V> total(Sum sum) { return sum; }
};

/// Accumulates pairs of products in 16 bits, and widens only once. The sums may wrap on the way: they
/// are right in the end if steps * max |code - offset| <= 128, since 2 * 128 * 127 < 2^15.
template <class V>
struct PairDot {
  using Codes = Words<V>;
  using Sum = Shorts<V>;

  KEEL_INLINE static std::uint32_t seed(int offset, int first_pairs, int last_pairs) {
    return (static_cast<std::uint32_t>(-offset * first_pairs) & 0xFFFFU) |
           static_cast<std::uint32_t>(-offset * last_pairs) << 16;
  }
  KEEL_INLINE static Codes split(Words<V> bytes) { return bytes; }
  KEEL_INLINE static Sum start(std::uint32_t seed) { return as<Sum>(splat<Words<V>>(seed)); }
  KEEL_INLINE static Sum add(Sum sum, Codes codes, Words<V> x) {
    return V::pinned(sum + V::multiply_pairs(codes, x));
  }
  KEEL_INLINE static Ints<V> total(Sum sum) { return V::add_pairs(sum, 1); }
};

/// For codes of all 8 bits, whose pairs would saturate: a PairDot for each nibble.
template <class V>
struct NibbleDot {
  using Half = PairDot<V>;
  struct Codes {
    Words<V> low, high;
  };
  struct Sum {
    Shorts<V> low, high;
  };

  KEEL_INLINE static std::uint32_t seed(int offset, int first_pairs, int last_pairs) {
    return Half::seed(offset / 16, first_pairs, last_pairs);
  }
  KEEL_INLINE static Codes split(Words<V> bytes) { return {bytes & 0x0F0F0F0F, bytes >> 4 & 0x0F0F0F0F}; }
  KEEL_INLINE static Sum start(std::uint32_t seed) { return {Half::start(0), Half::start(seed)}; }
  KEEL_INLINE static Sum add(Sum sum, Codes codes, Words<V> x) {
    return {Half::add(sum.low, codes.low, x), Half::add(sum.high, codes.high, x)};
  }
  KEEL_INLINE static Ints<V> total(Sum sum) { return V::add_pairs(sum.low, 1) + V::add_pairs(sum.high, 16); }
};

}  // namespace keel::kernels
