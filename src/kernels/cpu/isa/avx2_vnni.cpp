// For processors that have VNNI at 256 bits and no AVX-512, as Intel's laptops and desktops do.

#include "kernels/cpu/isa.h"
#include "kernels/cpu/isa/avx2.h"
#include "kernels/cpu/simd/make_table.h"

namespace keel::kernels {
namespace {

struct Avx2Vnni : Avx2Base {
  static constexpr ByteDot kByteDot = ByteDot::kUnsigned;
  /// Two instructions start in each cycle and take five, so a tile needs ten sums that do not wait for each
  /// other.
  static constexpr int kIntegerTokens = 6;

  KEEL_INLINE static Ints dot_bytes(Ints sum, Words codes, Words x) {
    return as<Ints>(_mm256_dpbusd_avx_epi32(as<__m256i>(sum), as<__m256i>(codes), as<__m256i>(x)));
  }
  KEEL_INLINE static Ints dot_shorts(Ints sum, Words a, Words b) {
    return as<Ints>(_mm256_dpwssd_avx_epi32(as<__m256i>(sum), as<__m256i>(a), as<__m256i>(b)));
  }
};

const MatMulKernels& matmul(DType weights) {
  return weights == DType::kF32 ? avx2_kernels().matmul(weights) : narrow_matmul<Avx2Vnni>(weights);
}

}  // namespace

const KernelTable& avx2_vnni_kernels() {
  static const KernelTable table = with_matmul(avx2_kernels(), matmul);
  return table;
}

}  // namespace keel::kernels
