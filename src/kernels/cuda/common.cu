// The module of the kernels that serve every type of weight.
#include "kernels/cuda/prelude.cuh"

#define VECTOR 4
#define KEY_ROOM kLargestHead
#define VALUE_ROOM kLargestHead

namespace keel::cuda {
namespace {

using namespace four_lanes;

#include "kernels/cuda/around_gemm.cuh"
#include "kernels/cuda/merge_attention.cuh"
#include "kernels/cuda/rotate_store.cuh"
#include "kernels/cuda/round_uses.cuh"
#include "kernels/cuda/split_attention.cuh"
#include "kernels/cuda/tiled_attention.cuh"
#include "kernels/gpu/attention.cl"
#include "kernels/gpu/causal_conv.cl"
#include "kernels/gpu/concat.cl"
#include "kernels/gpu/elementwise.cl"
#include "kernels/gpu/gather.cl"
#include "kernels/gpu/group_uses.cl"
#include "kernels/gpu/hadamard.cl"
#include "kernels/gpu/keep_top_groups.cl"
#include "kernels/gpu/merge_parts.cl"
#include "kernels/gpu/order_tokens.cl"
#include "kernels/gpu/rearrange.cl"
#include "kernels/gpu/recurrence.cl"
#include "kernels/gpu/rope.cl"
#include "kernels/gpu/scatter.cl"
#include "kernels/gpu/select_slots.cl"
#include "kernels/gpu/sinks.cl"
#include "kernels/gpu/softmax.cl"
#include "kernels/gpu/sparse_attention.cl"
#include "kernels/gpu/top_k.cl"
#include "kernels/gpu/unary.cl"
#include "kernels/gpu/weighted_sum.cl"

namespace rms {
#define CENTRED 0
#include "kernels/gpu/norm.cl"
#undef CENTRED
}  // namespace rms

namespace centred {
#define CENTRED 1
#include "kernels/gpu/norm.cl"
}  // namespace centred

}  // namespace

SHARED_ENTRY_WITH(keel_attention, attention, PASS_EXTRA(0) PASS_EXTRA(1))
SHARED_ENTRY_WITH(keel_causal_conv, causal_conv, PASS_EXTRA(0) PASS_EXTRA(1) PASS_EXTRA(2))
SHARED_ENTRY(keel_concat, concat)
SHARED_ENTRY(keel_elementwise, elementwise)
SHARED_ENTRY(keel_gather, gather)
SHARED_ENTRY_WITH(keel_group_uses, group_uses, PASS_EXTRA(0))
SHARED_ENTRY(keel_keep_top_groups, keep_top_groups)
SHARED_ENTRY_WITH(keel_merge_parts, merge_parts, PASS_EXTRA(0))
SHARED_ENTRY(keel_norm, rms::norm)
SHARED_ENTRY(keel_norm_centred, centred::norm)
SHARED_ENTRY_WITH(keel_order_tokens, order_tokens, PASS_EXTRA(0))
SHARED_ENTRY(keel_rearrange, rearrange)
#define PASS_FIVE(i) \
  PASS_STRIP(i) PASS_STRIP((i) + 1) PASS_STRIP((i) + 2) PASS_STRIP((i) + 3) PASS_STRIP((i) + 4)
SHARED_ENTRY_WITH(keel_recurrence, recurrence, PASS_FIVE(0) PASS_FIVE(5) PASS_FIVE(10) PASS_FIVE(15))
SHARED_ENTRY(keel_rope, rope)
SHARED_ENTRY(keel_scatter, scatter)
SHARED_ENTRY_WITH(keel_select_slots, select_slots, PASS_EXTRA(0))
SHARED_ENTRY(keel_sinks, sinks)
SHARED_ENTRY(keel_hadamard, hadamard)
SHARED_ENTRY(keel_softmax, softmax)
SHARED_ENTRY(keel_sparse_attention, sparse_attention)
SHARED_ENTRY(keel_top_k, top_k)
SHARED_ENTRY(keel_unary, unary)
SHARED_ENTRY(keel_weighted_sum, weighted_sum)

ENTRY(keel_round_rows, kBlockThreads) { round_rows(p); }
ENTRY(keel_round_uses, kBlockThreads) { round_uses(p); }
ENTRY(keel_finish, kBlockThreads) { finish(p); }
ENTRY(keel_rotate_store, kBlockThreads) { rotate_store(p); }
ENTRY(keel_plan_attention, kWarp) { plan_attention(p); }
ENTRY(keel_merge_attention, kTiledThreads) { merge_attention(p); }
ENTRY(keel_split_attention, kBlockThreads) { split_attention(p); }
ENTRY(keel_tiled_attention_64, kTiledThreads) { tiled_attention<TileShape<64, 64, 1>>(p); }
ENTRY(keel_tiled_attention_128, kTiledThreads) { tiled_attention<TileShape<128, 128, 1>>(p); }
ENTRY(keel_tiled_attention_256, kTiledThreads) { tiled_attention<TileShape<256, 256, 2>>(p); }
ENTRY(keel_tiled_attention_576, kTiledThreads) { tiled_attention<TileShape<576, 512, 4>>(p); }

}  // namespace keel::cuda
