#pragma once

#include "kernels/cuda/lowering.h"
#include "kernels/gpu/lower_products.h"

namespace keel::cuda {

/// A copy of `launch` with the places of these matrices, their biases and their results filled in.
gpu::Launch with_epilogue(gpu::Launch launch, std::span<const gpu::Matrix> matrices);

/// For runs of more than kFewTokens: adds the launches that decode the matrices and multiply them with
/// cuBLAS. `common` has x, the norm, the residual and the settings.
void lower_gemms(gpu::LaunchListBuilder& builder, const gpu::ProductChain& chain, const gpu::Launch& common,
                 std::span<const gpu::Matrix> matrices, const Abilities& abilities);

}  // namespace keel::cuda
