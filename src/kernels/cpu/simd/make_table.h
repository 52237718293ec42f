#pragma once

#include <type_traits>
#include <utility>

#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/simd/attention.h"
#include "kernels/cpu/simd/float_decoders.h"
#include "kernels/cpu/simd/grid_decoders.h"
#include "kernels/cpu/simd/matmul.h"
#include "kernels/cpu/simd/recurrent.h"
#include "kernels/cpu/simd/row_products.h"
#include "kernels/cpu/simd/rowwise.h"
#include "tensor/traits.h"

namespace keel::kernels {

/// The matmul kernels of a weight type other than F32, and null for any other id.
template <class V, DType Type>
consteval const MatMulKernels* narrow_matmul_or_null() {
  using Floating = FloatDecoderOf<V, Type>;
  if constexpr (Type == DType::kF32 || !is_weight_type(Type)) {
    return nullptr;
  } else if constexpr (!std::is_void_v<Floating>) {
    using Decoder = std::conditional_t<V::kShortsBeatFloats, FixedPointDecoder<V, Floating>, Floating>;
    return &MatMul<V, Decoder>::kKernels;
  } else {
    return &MatMul<V, BlockDecoder<V, Type>>::kKernels;
  }
}

template <class V, std::size_t... Ids>
const MatMulKernels& narrow_matmul(DType weights, std::index_sequence<Ids...> /*ids*/) {
  static constexpr const MatMulKernels* kById[] = {narrow_matmul_or_null<V, static_cast<DType>(Ids)>()...};
  return *kById[static_cast<std::size_t>(weights)];
}

/// The matmul kernels of any weight type but F32. It does not compile if one of them has no decoder.
template <class V>
const MatMulKernels& narrow_matmul(DType weights) {
  return narrow_matmul<V>(weights, std::make_index_sequence<kDTypeIds>());
}

template <class V>
const MatMulKernels& any_matmul(DType weights) {
  return weights == DType::kF32 ? MatMul<V, F32Decoder<V>>::kKernels : narrow_matmul<V>(weights);
}

template <class V>
const MatMulKernels& float_matmul(DType weights) {
  if (weights == DType::kF8_E4M3) return MatMul<V, F8Decoder<V, false>>::kKernels;
  if (weights == DType::kF8_B64) return MatMul<V, F8Decoder<V, true>>::kKernels;
  return weights == DType::kF16 ? MatMul<V, F16Decoder<V>>::kKernels : MatMul<V, BF16Decoder<V>>::kKernels;
}

template <class V>
inline constexpr KernelTable kTable = {
    .lanes = V::kLanes,
    .matmul = any_matmul<V>,
    .float_matmul = float_matmul<V>,
    .attend = Attention<V>::attend,
    .dot_rows = RowProducts<V>::dot_rows,
    .add_rows = RowProducts<V>::add_rows,
    .convolve = Recurrent<V>::convolve,
    .delta_rule = Recurrent<V>::template scan<true>,
    .selective_scan = Recurrent<V>::template scan<false>,
    .add = Rowwise<V>::add,
    .mul = Rowwise<V>::mul,
    .scale = Rowwise<V>::scale,
    .blend = Rowwise<V>::blend,
    .sigmoid = Rowwise<V>::sigmoid,
    .soft_cap = Rowwise<V>::soft_cap,
    .squared_relu = Rowwise<V>::squared_relu,
    .gelu_erf = Rowwise<V>::gelu_erf,
    .exp_below = Rowwise<V>::exp_below,
    .activate = Rowwise<V>::activate,
    .clamp_and_gate = Rowwise<V>::clamp_and_gate,
    .normalize = Rowwise<V>::normalize,
    .rotate = Rowwise<V>::rotate,
    .hadamard = Rowwise<V>::hadamard,
    .to_f16 = Rowwise<V>::to_f16,
};

/// Copies a table, and replaces its matmul kernels.
KEEL_INLINE KernelTable with_matmul(KernelTable table, const MatMulKernels& (*matmul)(DType)) {
  table.matmul = matmul;
  return table;
}

}  // namespace keel::kernels
