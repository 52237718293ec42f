#pragma once

#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/simd/attention.h"
#include "kernels/cpu/simd/block_decoders.h"
#include "kernels/cpu/simd/float_decoders.h"
#include "kernels/cpu/simd/matmul.h"
#include "kernels/cpu/simd/rowwise.h"

namespace keel::kernels {

/// For any type but F32.
template <class V>
const MatMulKernels& narrow_matmul(DType weights) {
  using F16 = std::conditional_t<V::kShortsBeatFloats, FixedPointDecoder<V, F16Decoder<V>>, F16Decoder<V>>;
  using BF16 = std::conditional_t<V::kShortsBeatFloats, FixedPointDecoder<V, BF16Decoder<V>>, BF16Decoder<V>>;
  switch (weights) {
    case DType::kF16: return MatMul<V, F16>::kKernels;
    case DType::kBF16: return MatMul<V, BF16>::kKernels;
    case DType::kQ4_0: return MatMul<V, Q4_0Decoder<V>>::kKernels;
    case DType::kQ4_1: return MatMul<V, Q4_1Decoder<V>>::kKernels;
    case DType::kQ5_0: return MatMul<V, Q5_0Decoder<V>>::kKernels;
    case DType::kQ5_1: return MatMul<V, Q5_1Decoder<V>>::kKernels;
    case DType::kQ2_K: return MatMul<V, Q2_KDecoder<V>>::kKernels;
    case DType::kQ3_K: return MatMul<V, Q3_KDecoder<V>>::kKernels;
    case DType::kQ4_K: return MatMul<V, Q4_KDecoder<V>>::kKernels;
    case DType::kQ5_K: return MatMul<V, Q5_KDecoder<V>>::kKernels;
    case DType::kQ6_K: return MatMul<V, Q6_KDecoder<V>>::kKernels;
    case DType::kIQ4_NL: return MatMul<V, IQ4_NLDecoder<V>>::kKernels;
    case DType::kIQ4_XS: return MatMul<V, IQ4_XSDecoder<V>>::kKernels;
    case DType::kMXFP4: return MatMul<V, MXFP4Decoder<V>>::kKernels;
    default: return MatMul<V, Q8_0Decoder<V>>::kKernels;
  }
}

template <class V>
const MatMulKernels& any_matmul(DType weights) {
  return weights == DType::kF32 ? MatMul<V, F32Decoder<V>>::kKernels : narrow_matmul<V>(weights);
}

template <class V>
inline constexpr KernelTable kTable = {
    .lanes = V::kLanes,
    .matmul = any_matmul<V>,
    .attend = Attention<V>::attend,
    .add = Rowwise<V>::add,
    .mul = Rowwise<V>::mul,
    .scale = Rowwise<V>::scale,
    .blend = Rowwise<V>::blend,
    .activate = Rowwise<V>::activate,
    .clamp_and_gate = Rowwise<V>::clamp_and_gate,
    .normalize = Rowwise<V>::normalize,
    .rotate = Rowwise<V>::rotate,
    .to_f16 = Rowwise<V>::to_f16,
};

/// A table with other matmul kernels.
KEEL_INLINE KernelTable with_matmul(KernelTable table, const MatMulKernels& (*matmul)(DType)) {
  table.matmul = matmul;
  return table;
}

}  // namespace keel::kernels
