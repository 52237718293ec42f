#pragma once

#include "kernels/gpu/lowering.h"
#include "kernels/gpu/recurrent_chain.h"

// The launches of the recurrent ops and of sparse attention.

namespace keel::gpu {

void lower_conv(LaunchListBuilder& builder, const ConvChain& chain);
void lower_recurrence(LaunchListBuilder& builder, const RecurrentChain& chain);
/// Whether recurrence.cl has room for the heads.
bool fits_recurrence(const LaunchListBuilder& builder, const RecurrentChain& chain);
void lower_select_slots(LaunchListBuilder& builder, const Node& node);
void lower_sparse_attention(LaunchListBuilder& builder, const Node& node);

}  // namespace keel::gpu
