#include "kernels/cpu/isa.h"
#include "kernels/cpu/isa/avx512.h"
#include "kernels/cpu/simd/make_table.h"

namespace keel::kernels {
namespace {

struct Avx512Bf16 : Avx512Base {
  /// Adds two products of BF16 values to each lane.
  KEEL_INLINE static Floats dot_bf16(Floats sum, Words a, Words b) {
    return _mm512_dpbf16_ps(sum, as<__m512bh>(a), as<__m512bh>(b));
  }
};

const MatMulKernels& matmul(DType weights) {
  if (weights != DType::kBF16) return avx512_vnni_kernels().matmul(weights);
  return MatMul<Avx512Bf16, BF16PairDecoder<Avx512Bf16>>::kKernels;
}

}  // namespace

const KernelTable& avx512_bf16_kernels() {
  static const KernelTable table = with_matmul(avx512_vnni_kernels(), matmul);
  return table;
}

}  // namespace keel::kernels
