#include "kernels/cpu/isa.h"
#include "kernels/cpu/isa/amx.h"
#include "kernels/cpu/isa/avx512_vnni.h"
#include "kernels/cpu/simd/bf16_matrices.h"
#include "kernels/cpu/simd/make_table.h"
#include "kernels/cpu/simd/superblock_matrices.h"

namespace keel::kernels {
namespace {

struct Avx512Amx : Avx512VnniBase {
  using Matrices = Amx;

  /// While it lives, vectors take subnormal floats for zero, as the matrices always do.
  class NoSubnormals {
   public:
    NoSubnormals() { _mm_setcsr(before_ | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON); }
    ~NoSubnormals() { _mm_setcsr(before_); }
    NoSubnormals(const NoSubnormals&) = delete;
    NoSubnormals& operator=(const NoSubnormals&) = delete;

   private:
    unsigned before_ = _mm_getcsr();
  };
};

template <DType Type>
constexpr const MatMulKernels& kSuperblock =
    SuperblockMatMul<Avx512Amx, BlockDecoder<Avx512Amx, Type>>::kKernels;

/// A type that is not listed uses the VNNI kernels. Small blocks have a scale for every 16 or 32 values, and
/// moving that many sums out of the matrices takes about as long as VNNI needs for the whole product.
const MatMulKernels& matmul(DType weights) {
  switch (weights) {
    case DType::kBF16: return Bf16MatMul<Avx512Amx>::kKernels;
    case DType::kQ2_K: return kSuperblock<DType::kQ2_K>;
    case DType::kQ3_K: return kSuperblock<DType::kQ3_K>;
    case DType::kQ4_K: return kSuperblock<DType::kQ4_K>;
    case DType::kQ5_K: return kSuperblock<DType::kQ5_K>;
    case DType::kQ6_K: return kSuperblock<DType::kQ6_K>;
    case DType::kIQ4_XS: return kSuperblock<DType::kIQ4_XS>;
    default: return avx512_vnni_kernels().matmul(weights);
  }
}

}  // namespace

const KernelTable& avx512_amx_kernels() {
  static const KernelTable table = with_matmul(avx512_vnni_kernels(), matmul);
  return table;
}

}  // namespace keel::kernels
