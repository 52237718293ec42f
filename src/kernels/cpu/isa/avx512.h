#pragma once

#include <immintrin.h>

#include "kernels/cpu/simd/vectors.h"

namespace keel::kernels {

/// What the AVX-512 variants share. See portable.h for what each operation means.
struct Avx512Base : Vectors<16> {
  static constexpr ByteDot kByteDot = ByteDot::kNone;
  static constexpr bool kShortsBeatFloats = false;
  static constexpr int kIntegerStreams = 4;
  static constexpr std::size_t kLookAhead = 4096;
  static constexpr Cache kLookAheadInto = Cache::kL2;  // Into L1, Q6_K streams at half the rate on Zen 4.
  static constexpr int kStreamedTokens = 8;
  static constexpr int kIntegerPanels = 2;
  static constexpr int kIntegerTokens = 6;  // The dots and the sums of a tile both stay in registers.
  static constexpr int kFloatTokens = 8;
  static constexpr int kAttentionRows = 12;

  KEEL_INLINE static Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

  KEEL_INLINE static Words load_words(const void* source) { return load_vector<Words>(source); }
  KEEL_INLINE static Words load_u16(const void* source) {
    return as<Words>(_mm512_cvtepu16_epi32(load_vector<__m256i>(source)));
  }
  KEEL_INLINE static Ints load_i8(const void* source) {
    return as<Ints>(_mm512_cvtepi8_epi32(load_vector<__m128i>(source)));
  }
  KEEL_INLINE static void store_bytes(std::uint32_t* destination, Words values) {
    store_vector(destination, _mm512_cvtsepi32_epi8(as<__m512i>(values)));
  }

  KEEL_INLINE static Floats load_f16(const void* source) {
    return _mm512_cvtph_ps(load_vector<__m256i>(source));
  }
  KEEL_INLINE static void store_f16(std::uint16_t* destination, Floats values) {
    store_vector(destination, _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }

  KEEL_INLINE static Shorts multiply_bytes(Words codes, Words x) {
    return as<Shorts>(_mm512_maddubs_epi16(as<__m512i>(codes), as<__m512i>(x)));
  }
  KEEL_INLINE static Ints multiply_shorts(Words a, Words b) {
    return as<Ints>(_mm512_madd_epi16(as<__m512i>(a), as<__m512i>(b)));
  }
  KEEL_INLINE static Words join_shorts(Words low, Words high) {
    const Words upward = 0x01000000 + Words{0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3} * 0x04040000;
    constexpr __mmask64 kHighHalves = 0xCCCCCCCCCCCCCCCC;
    return as<Words>(
        _mm512_mask_shuffle_epi8(as<__m512i>(low), kHighHalves, as<__m512i>(high), as<__m512i>(upward)));
  }
  template <class Vector>
  KEEL_INLINE static Vector pinned(Vector value) {
#ifdef __AVX512F__  // Not when the tests emulate the intrinsics.
    asm("" : "+v"(value));
#endif
    return value;
  }

  template <class Table>
  KEEL_INLINE static Words look_up(Table table, Words nibbles) {
    return as<Words>(_mm512_shuffle_epi8(_mm512_broadcast_i32x4(as<__m128i>(table)), as<__m512i>(nibbles)));
  }

  /// A larger table is faster to read from memory, one entry at a time.
  static constexpr std::size_t kMostPermutedShorts = 1024;
  /// Replaces each index by its entry in a table of `Size` numbers.
  template <std::size_t Size>
  KEEL_INLINE static Shorts permute_shorts(const std::uint16_t* table, Shorts indices) {
    if constexpr (Size == 64) {
      return as<Shorts>(_mm512_permutex2var_epi16(load_vector<__m512i>(table), as<__m512i>(indices),
                                                  load_vector<__m512i>(table + 32)));
    } else {
      const Shorts low = permute_shorts<Size / 2>(table, indices);
      const Shorts high = permute_shorts<Size / 2>(table + Size / 2, indices);
      return (indices & static_cast<std::uint16_t>(Size / 2)) != 0 ? high : low;
    }
  }
};

}  // namespace keel::kernels
