#include "kernels/cpu/isa.h"
#include "kernels/cpu/isa/avx512.h"
#include "kernels/cpu/simd/make_table.h"

namespace keel::kernels {
namespace {

struct Avx512Vnni : Avx512Base {
  static constexpr ByteDot kByteDot = ByteDot::kUnsigned;

  /// Adds four products of an unsigned and a signed byte to each lane.
  KEEL_INLINE static Ints dot_bytes(Ints sum, Words codes, Words x) {
    return as<Ints>(_mm512_dpbusd_epi32(as<__m512i>(sum), as<__m512i>(codes), as<__m512i>(x)));
  }
};

const MatMulKernels& matmul(DType weights) {
  return is_float(weights) ? avx512_kernels().matmul(weights) : block_matmul<Avx512Vnni>(weights);
}

}  // namespace

const KernelTable& avx512_vnni_kernels() {
  static const KernelTable table = with_matmul(avx512_kernels(), matmul);
  return table;
}

}  // namespace keel::kernels
