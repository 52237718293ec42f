#pragma once

#include "kernels/cuda/lowering.h"

namespace keel::cuda {

/// Adds the launches for few tokens and those for many, as far as the capacity allows each.
void lower_products(gpu::LaunchListBuilder& builder, const ProductChain& chain, const Abilities& abilities);

}  // namespace keel::cuda
