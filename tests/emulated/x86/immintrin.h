#pragma once

// Stands in for the compiler's header, so that the real AVX-VNNI and AVX-512 kernel sources run on any x86-64
// processor with AVX2. SIMDe emulates the intrinsics; the conversions that it lacks are built here
// from their 256-bit forms.

#include_next <immintrin.h>
#include <simde/x86/avx512/add.h>
#include <simde/x86/avx512/broadcast.h>
#include <simde/x86/avx512/cvts.h>
#include <simde/x86/avx512/dpbf16.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/madd.h>
#include <simde/x86/avx512/maddubs.h>
#include <simde/x86/avx512/permutex2var.h>
#include <simde/x86/avx512/shuffle.h>

namespace emulated {

template <class Half>
struct Halves {
  Half low, high;
};

template <class Whole, class Half>
inline Whole join(Half low, Half high) {
  return __builtin_bit_cast(Whole, (Halves<Half>{low, high}));
}

inline __m512i widen_u16(__m256i x) {
  return join<__m512i>(_mm256_cvtepu16_epi32(_mm256_castsi256_si128(x)),
                       _mm256_cvtepu16_epi32(_mm256_extracti128_si256(x, 1)));
}
inline __m512i widen_i8(__m128i x) {
  return join<__m512i>(_mm256_cvtepi8_epi32(x), _mm256_cvtepi8_epi32(_mm_unpackhi_epi64(x, x)));
}
inline __m512 widen_f16(__m256i x) {
  return join<__m512>(_mm256_cvtph_ps(_mm256_castsi256_si128(x)),
                      _mm256_cvtph_ps(_mm256_extracti128_si256(x, 1)));
}
template <int Rounding>
inline __m256i narrow_f16(__m512 x) {
  const auto halves = __builtin_bit_cast(Halves<__m256>, x);
  return _mm256_set_m128i(_mm256_cvtps_ph(halves.high, Rounding), _mm256_cvtps_ph(halves.low, Rounding));
}

}  // namespace emulated

// NOLINTBEGIN: these are the intrinsics' own names.
#undef _mm512_cvtps_ph
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm256_dpwssd_avx_epi32(sum, a, b) _mm256_add_epi32(sum, _mm256_madd_epi16(a, b))
#define _mm512_cvtepu16_epi32 emulated::widen_u16
#define _mm512_cvtepi8_epi32 emulated::widen_i8
#define _mm512_cvtph_ps emulated::widen_f16
#define _mm512_cvtps_ph(x, rounding) emulated::narrow_f16<rounding>(x)
#define _mm512_broadcast_i32x4 simde_mm512_broadcast_i32x4
#define _mm512_cvtsepi32_epi8 simde_mm512_cvtsepi32_epi8
#define _mm512_dpbf16_ps(sum, a, b) \
  simde_mm512_dpbf16_ps(sum, __builtin_bit_cast(simde__m512bh, a), __builtin_bit_cast(simde__m512bh, b))
#define _mm512_dpbusd_epi32 simde_mm512_dpbusd_epi32
#define _mm512_dpwssd_epi32(sum, a, b) simde_mm512_add_epi32(sum, simde_mm512_madd_epi16(a, b))
#define _mm512_fmadd_ps simde_mm512_fmadd_ps
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define _mm512_maddubs_epi16 simde_mm512_maddubs_epi16
#define _mm512_mask_shuffle_epi8 simde_mm512_mask_shuffle_epi8
#define _mm512_permutex2var_epi16 simde_mm512_permutex2var_epi16
#define _mm512_shuffle_epi8 simde_mm512_shuffle_epi8
// NOLINTEND
