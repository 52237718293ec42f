#pragma once

#include "kernels/cpu/isa/avx512.h"

namespace keel::kernels {

struct Avx512VnniBase : Avx512Base {
  static constexpr ByteDot kByteDot = ByteDot::kUnsigned;
  static constexpr bool kShortsBeatFloats = true;

  /// Adds four products of an unsigned and a signed byte to each lane.
  KEEL_INLINE static Ints dot_bytes(Ints sum, Words codes, Words x) {
    return as<Ints>(_mm512_dpbusd_epi32(as<__m512i>(sum), as<__m512i>(codes), as<__m512i>(x)));
  }
  /// Adds two products of signed halves to each lane.
  KEEL_INLINE static Ints dot_shorts(Ints sum, Words a, Words b) {
    return as<Ints>(_mm512_dpwssd_epi32(as<__m512i>(sum), as<__m512i>(a), as<__m512i>(b)));
  }
};

}  // namespace keel::kernels
