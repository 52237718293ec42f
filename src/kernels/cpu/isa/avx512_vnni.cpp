#include "kernels/cpu/isa.h"
#include "kernels/cpu/isa/avx512.h"
#include "kernels/cpu/simd/make_table.h"

namespace keel::kernels {
namespace {

struct Avx512Vnni : Avx512Base {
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

const MatMulKernels& matmul(DType weights) {
  return weights == DType::kF32 ? avx512_kernels().matmul(weights) : narrow_matmul<Avx512Vnni>(weights);
}

}  // namespace

const KernelTable& avx512_vnni_kernels() {
  static const KernelTable table = with_matmul(avx512_kernels(), matmul);
  return table;
}

}  // namespace keel::kernels
