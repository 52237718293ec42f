#pragma once

#include "kernels/gpu/launch_list_builder.h"

namespace keel::gpu {

/// Adds the launches of attention.cl, in the build that suits the heads and the local memory.
void lower_attention(LaunchListBuilder& builder, const Node& node);
/// The same for a given build.
void lower_attention(LaunchListBuilder& builder, const Node& node, const Variant& kernel);

}  // namespace keel::gpu
