#include "kernels/cpu/isa/avx512_vnni.h"

#include "kernels/cpu/isa.h"
#include "kernels/cpu/simd/make_table.h"

namespace keel::kernels {
namespace {

struct Avx512Vnni : Avx512VnniBase {};

const MatMulKernels& matmul(DType weights) {
  return weights == DType::kF32 ? avx512_kernels().matmul(weights) : narrow_matmul<Avx512Vnni>(weights);
}

}  // namespace

const KernelTable& avx512_vnni_kernels() {
  static const KernelTable table = with_matmul(avx512_kernels(), matmul);
  return table;
}

}  // namespace keel::kernels
