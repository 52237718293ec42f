#pragma once

#include <immintrin.h>

#include "kernels/cpu/simd/vectors.h"

namespace keel::kernels {

/// What the AVX2 variants share. See portable.h for what each operation means.
struct Avx2Base : Vectors<8> {
  static constexpr ByteDot kByteDot = ByteDot::kNone;
  static constexpr bool kShortsBeatFloats = true;
  static constexpr int kIntegerStreams = 3;
  static constexpr std::size_t kLookAhead = 0;
  static constexpr Cache kLookAheadInto = Cache::kL1;
  static constexpr int kStreamedTokens = 8;
  static constexpr int kIntegerPanels = 2;
  static constexpr int kIntegerTokens = 4;
  static constexpr int kFloatTokens = 6;
  static constexpr int kAttentionRows = 6;

  KEEL_INLINE static Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

  KEEL_INLINE static Words load_words(const void* source) { return load_vector<Words>(source); }
  KEEL_INLINE static Words load_u16(const void* source) {
    return as<Words>(_mm256_cvtepu16_epi32(load_vector<__m128i>(source)));
  }
  KEEL_INLINE static Ints load_i8(const void* source) {
    return as<Ints>(_mm256_cvtepi8_epi32(_mm_loadu_si64(source)));
  }
  KEEL_INLINE static void store_bytes(std::uint32_t* destination, Words values) {
    const auto all = as<__m256i>(values);
    const __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1));
    _mm_storeu_si64(destination, _mm_packs_epi16(shorts, shorts));
  }

  KEEL_INLINE static Floats load_f16(const void* source) {
    return _mm256_cvtph_ps(load_vector<__m128i>(source));
  }
  KEEL_INLINE static void store_f16(std::uint16_t* destination, Floats values) {
    store_vector(destination, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }

  KEEL_INLINE static Shorts multiply_bytes(Words codes, Words x) {
    return as<Shorts>(_mm256_maddubs_epi16(as<__m256i>(codes), as<__m256i>(x)));
  }
  KEEL_INLINE static Ints multiply_shorts(Words a, Words b) {
    return as<Ints>(_mm256_madd_epi16(as<__m256i>(a), as<__m256i>(b)));
  }
  KEEL_INLINE static Words join_shorts(Words low, Words high) {
    return as<Words>(_mm256_blend_epi16(as<__m256i>(low), as<__m256i>(high << 16), 0xAA));
  }
  template <class Vector>
  KEEL_INLINE static Vector pinned(Vector value) {
    asm("" : "+x"(value));
    return value;
  }

  template <class Table>
  KEEL_INLINE static Words look_up(Table table, Words nibbles) {
    return as<Words>(
        _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(as<__m128i>(table)), as<__m256i>(nibbles)));
  }
};

}  // namespace keel::kernels
