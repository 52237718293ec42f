#pragma once

#include "kernels/cuda/lowering.h"
#include "kernels/gpu/product_chain.h"

namespace keel::cuda {

/// Adds the launches for one token, for batches and for cuBLAS, as far as the capacity allows each.
void lower_products(gpu::LaunchListBuilder& builder, const gpu::ProductChain& chain,
                    const Abilities& abilities);

}  // namespace keel::cuda
