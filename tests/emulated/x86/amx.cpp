#include "kernels/cpu/isa/amx.h"

#include <xmmintrin.h>

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <optional>

namespace emulated {
namespace {

constexpr std::size_t kSize = 16;
using Matrix = std::array<std::array<std::uint32_t, kSize>, kSize>;

thread_local std::optional<std::array<Matrix, 8>> matrices;

/// Throws where the processor would raise an illegal instruction.
Matrix& matrix_at(int number) { return matrices.value().at(static_cast<std::size_t>(number)); }

float low_half(std::uint32_t pair) { return std::bit_cast<float>(pair << 16); }
float high_half(std::uint32_t pair) { return std::bit_cast<float>(pair & 0xFFFF0000U); }

}  // namespace

void set_matrices_in_use(bool in_use) {
  matrices.reset();
  if (in_use) matrices.emplace();
}

void load_matrix(int matrix, const void* rows, std::size_t stride) {
  for (std::size_t i = 0; i < kSize; ++i)
    std::memcpy(matrix_at(matrix)[i].data(), static_cast<const char*>(rows) + i * stride, 4 * kSize);
}

void store_matrix(int matrix, void* rows, std::size_t stride) {
  for (std::size_t i = 0; i < kSize; ++i)
    std::memcpy(static_cast<char*>(rows) + i * stride, matrix_at(matrix)[i].data(), 4 * kSize);
}

void dot_bytes(int sums, int x, int weights, bool signed_weights) {
  const Matrix a = matrix_at(x);
  const Matrix b = matrix_at(weights);
  const std::uint32_t sign = signed_weights ? 0x80 : 0;
  Matrix& c = matrix_at(sums);
  for (std::size_t row = 0; row < kSize; ++row) {
    for (std::size_t k = 0; k < 4 * kSize; ++k) {
      const std::size_t shift = 8 * (k % 4);
      const std::uint32_t factor = ((a[row][k / 4] >> shift & 0xFF) ^ 0x80) - 0x80;
      for (std::size_t n = 0; n < kSize; ++n)
        c[row][n] += factor * (((b[k / 4][n] >> shift & 0xFF) ^ sign) - sign);
    }
  }
}

void dot_bf16(int sums, int x, int weights) {
  constexpr unsigned kNoSubnormals = 0x8040;
  const unsigned before = _mm_getcsr();
  _mm_setcsr(before | kNoSubnormals);
  const Matrix& a = matrix_at(x);
  const Matrix& b = matrix_at(weights);
  Matrix& c = matrix_at(sums);
  for (std::size_t row = 0; row < kSize; ++row) {
    std::array<float, kSize> even{};
    std::array<float, kSize> odd{};
    for (std::size_t k = 0; k < kSize; ++k) {
      for (std::size_t n = 0; n < kSize; ++n) {
        even[n] = __builtin_fmaf(low_half(a[row][k]), low_half(b[k][n]), even[n]);
        odd[n] = __builtin_fmaf(high_half(a[row][k]), high_half(b[k][n]), odd[n]);
      }
    }
    for (std::size_t n = 0; n < kSize; ++n)
      c[row][n] = std::bit_cast<std::uint32_t>(std::bit_cast<float>(c[row][n]) + (even[n] + odd[n]));
  }
  _mm_setcsr(before);
}

}  // namespace emulated
