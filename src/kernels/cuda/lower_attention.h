#pragma once

#include "kernels/cuda/lowering.h"

namespace keel::cuda {

/// Adds the launches of the jobs in attention_plan.cuh, or those of the shared kernel where they cannot read
/// the cache.
void lower_attention(gpu::LaunchListBuilder& builder, const Node& node, const Abilities& abilities);

}  // namespace keel::cuda
