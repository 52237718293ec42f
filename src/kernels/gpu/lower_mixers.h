#pragma once

#include "kernels/gpu/lowering.h"

// The launches of the recurrent ops and of sparse attention.

namespace keel::gpu {

void lower_causal_conv(LaunchListBuilder& builder, const Node& node);
/// The gated delta rule or the selective scan.
void lower_recurrence(LaunchListBuilder& builder, const Node& node);
void lower_select_slots(LaunchListBuilder& builder, const Node& node);
void lower_sparse_attention(LaunchListBuilder& builder, const Node& node);

}  // namespace keel::gpu
