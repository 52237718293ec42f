#pragma once

#include "kernels/cpu/simd/vectors.h"

namespace keel::kernels {

/// Intel's eight matrix registers, each of 16 rows of 64 bytes, which a thread may use while it holds an Amx.
/// GCC 12's intrinsics take no constant for a register, and do not tell the compiler what memory they read.
class Amx {
 public:
  KEEL_INLINE Amx() { asm volatile("ldtilecfg %0" : : "m"(kShapes)); }
  KEEL_INLINE ~Amx() { asm volatile("tilerelease"); }
  Amx(const Amx&) = delete;
  Amx& operator=(const Amx&) = delete;

  template <int Matrix>
  KEEL_INLINE static void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(Matrix));
  }
  template <int Matrix>
  KEEL_INLINE static void load(const void* rows, std::size_t stride) {
    asm volatile("tileloadd (%0,%1), %%tmm%c2" : : "r"(rows), "r"(stride), "i"(Matrix) : "memory");
  }
  template <int Matrix>
  KEEL_INLINE static void store(void* rows, std::size_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1)" : : "r"(rows), "r"(stride), "i"(Matrix) : "memory");
  }

  // Sums[token][lane] += the products of the values in X[token][step] and Weights[step][lane], for 16 steps.

  template <int Sums, int X, int Weights>
  KEEL_INLINE static void dot_signed_bytes() {
    asm volatile("tdpbssd %%tmm%c0, %%tmm%c1, %%tmm%c2" : : "i"(Weights), "i"(X), "i"(Sums));
  }
  /// X is still signed.
  template <int Sums, int X, int Weights>
  KEEL_INLINE static void dot_unsigned_bytes() {
    asm volatile("tdpbsud %%tmm%c0, %%tmm%c1, %%tmm%c2" : : "i"(Weights), "i"(X), "i"(Sums));
  }
  template <int Sums, int X, int Weights>
  KEEL_INLINE static void dot_bf16() {
    asm volatile("tdpbf16ps %%tmm%c0, %%tmm%c1, %%tmm%c2" : : "i"(Weights), "i"(X), "i"(Sums));
  }

 private:
  struct Shapes {
    std::uint8_t palette;
    std::uint8_t zeros[15];
    std::uint16_t row_bytes[16];
    std::uint8_t rows[16];
  };
  static constexpr Shapes kShapes = {
      1, {}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
};

}  // namespace keel::kernels
