#pragma once

#include "kernels/cpu/simd/make_table.h"
#include "tensor/half.h"

namespace keel::kernels {
// NOLINTNEXTLINE(misc-anonymous-namespace-in-header): see simd/vectors.h.
namespace {

/// Any processor, in either byte order: the compiler maps these vectors to whatever it has. This is
/// also the definition of what a traits type provides.
struct Portable : Vectors<4> {
  static constexpr ByteDot kByteDot = ByteDot::kNone;
  static constexpr bool kShortsBeatFloats = false;  ///< Whether 16-bit integers multiply faster.
  static constexpr int kIntegerStreams = 1;         ///< Panels that one token reads side by side.
  static constexpr std::size_t kLookAhead = 2048;   ///< Bytes that they fetch beyond their next blocks.
  static constexpr Cache kLookAheadInto = Cache::kL1;
  /// The most tokens that stream the weights. That pays only where memory is slower than the arithmetic.
  static constexpr int kStreamedTokens = 1;
  // The sizes of register tiles.
  static constexpr int kIntegerPanels = 2;
  static constexpr int kIntegerTokens = 3;
  static constexpr int kFloatTokens = 4;
  static constexpr int kAttentionRows = 4;

  using SignedShorts = std::int16_t __attribute__((vector_size(16)));

  KEEL_INLINE static Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }

  /// Four bytes per lane, the first of them lowest.
  KEEL_INLINE static Words load_words(const void* source) {
    auto words = load_vector<Words>(source);
    if constexpr (std::endian::native == std::endian::big) {
      for (int lane = 0; lane < kLanes; ++lane) words[lane] = __builtin_bswap32(words[lane]);
    }
    return words;
  }
  KEEL_INLINE static Words load_u16(const void* source) {
    using Narrow = std::uint16_t __attribute__((vector_size(8)));
    return __builtin_convertvector(load_vector<Narrow>(source), Words);
  }
  KEEL_INLINE static Ints load_i8(const void* source) {
    using Narrow = std::int8_t __attribute__((vector_size(4)));
    return __builtin_convertvector(load_vector<Narrow>(source), Ints);
  }
  /// Packs lanes from -127 to 127 into words, as `load_words` would read them.
  KEEL_INLINE static void store_bytes(std::uint32_t* destination, Words values) {
    const Words bytes = values & 0xFF;
    *destination = bytes[0] | bytes[1] << 8 | bytes[2] << 16 | bytes[3] << 24;
  }

  KEEL_INLINE static Floats load_f16(const void* source) { return widen_f16(load_u16(source)); }
  KEEL_INLINE static Floats widen_f16(Words halves) {
    const auto magnitude = as<Ints>(halves & 0x7FFF);
    const Ints normal =
        (magnitude << 13) + (magnitude >= 0x7C00 ? splat<Ints>(224 << 23) : splat<Ints>(112 << 23));
    const Floats value = magnitude < 0x400 ? to_floats<Portable>(magnitude) * 0x1p-24F : as<Floats>(normal);
    return as<Floats>(as<Words>(value) | (halves & 0x8000) << 16);
  }
  KEEL_INLINE static void store_f16(std::uint16_t* destination, Floats values) {
    for (int lane = 0; lane < kLanes; ++lane) destination[lane] = f32_to_f16(values[lane]);
  }

  /// Unsigned bytes below 128 times signed bytes, with neighbouring products added.
  KEEL_INLINE static Shorts multiply_bytes(Words codes, Words x) {
    const auto low = as<Shorts>(as<SignedShorts>(as<Shorts>(x) << 8) >> 8);
    const auto high = as<Shorts>(as<SignedShorts>(x) >> 8);
    return (as<Shorts>(codes) & 0xFF) * low + (as<Shorts>(codes) >> 8) * high;
  }
  /// Each lane's two signed halves times the other's, added.
  KEEL_INLINE static Ints multiply_shorts(Words a, Words b) {
    return (as<Ints>(a << 16) >> 16) * (as<Ints>(b << 16) >> 16) + (as<Ints>(a) >> 16) * (as<Ints>(b) >> 16);
  }
  /// The low halves of both, side by side.
  KEEL_INLINE static Words join_shorts(Words low, Words high) { return (low & 0xFFFF) | high << 16; }
  /// The same value, computed by now. Keeps the compiler from regrouping a chain of additions, which
  /// would need more registers than there are.
  template <class Vector>
  KEEL_INLINE static Vector pinned(Vector value) {
    return value;
  }

  /// Replaces each byte, which is below 16, by its entry in the table.
  KEEL_INLINE static Words look_up(Bytes table, Words nibbles) {
    auto bytes = as<Bytes>(nibbles);
    for (int i = 0; i < 16; ++i) bytes[i] = table[bytes[i]];
    return as<Words>(bytes);
  }
};

}  // namespace
}  // namespace keel::kernels
