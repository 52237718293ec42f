// The product for one token: x, optionally normalised, times up to kMostMatrices matrices in panels, and the
// epilogue. `count` blocks share the `jobs` panels of each use. A block stages x in shared memory. Each
// thread then loads 16 bytes at once, which are a word of four rows.
//
// A *column* of threads takes one block of a panel, and a *team* of `share` columns takes the panel. So with
// short rows, such as those of experts, a thread block takes several panels at once.
#pragma once

#include "kernels/cuda/staged_x.cuh"

constexpr U32 kBlockParts = parts_of_block(kBlockSlices);
constexpr U32 kColumns = kMatVecThreads / kAcross / kBlockParts;
/// Small blocks are taken in twos, to have enough loads under way.
constexpr int kBlocksAtOnce = WHOLE_SLICES && kBlockSlices == 1 ? 2 : 1;
/// Of a longer row, one piece is staged after another, for each panel again.
constexpr U32 kStagedSlices = (39 << 10) / sizeof(StagedSlice);
static_assert(kStagedSlices % kBlockSlices == 0);

struct MatVecMemory {
  StagedSlice x[kStagedSlices];
  Floats sums[kColumns * kBlockParts][kAcross];
  float squares[kMatVecThreads / kWarp];
};

/// A warp holds the same part of four columns.
DEVICE U32 own_part() { return SUBGROUP_ID % kBlockParts; }
DEVICE U32 own_column() { return SUBGROUP_ID / kBlockParts * (kWarp / kAcross) + SUBGROUP_LANE / kAcross; }

/// Keeps the memory busy while the block stages x or waits at a barrier.
DEVICE void prefetch(const Parameters& p, Panel panel, U32 place_in_team) {
  constexpr U32 kStep = 64;
  constexpr U32 kMostBytes = 64 << 10;  // Those of all blocks are well within the L2 cache.
  if (panel.matrix == kMostMatrices) return;
  const U32 blocks = smaller(ceil_div(p.args.a.shape[3], BLOCK_VALUES), kMostBytes);
  const U32 bytes = smaller(blocks * (BLOCK_BYTES * kPanelRows), kMostBytes);
  const U32 first = (place_in_team * kBlockParts + own_part()) * kAcross + threadIdx.x % kAcross;
  for (U32 at = first * kStep; at < bytes; at += p.args.share * kBlockParts * kAcross * kStep)
    prefetch_to_l2(panel.start + at);
}

/// Adds this thread's share of the products with the staged slices, of which `first` is the first. The warp's
/// part becomes a constant, and with it every offset and shift of the decoder.
template <U32 Part = 0>
DEVICE Floats add_staged(Floats sum, const Parameters& p, Panel panel, U32 place_in_team,
                         const StagedSlice* x, U32 first) {
  if constexpr (Part + 1 < kBlockParts) {
    if (own_part() != Part) return add_staged<Part + 1>(sum, p, panel, place_in_team, x, first);
  }
  constexpr U32 kPartSlices = kBlockSlices / kBlockParts;
  const U32 depth = p.args.a.shape[3];
  const U32 row = threadIdx.x % kAcross * 4;
  const U32 whole = smaller(depth / kSlice - first, kStagedSlices);
  U32 at = place_in_team * kBlockSlices;
#pragma unroll kBlocksAtOnce
  for (; at < whole; at += p.args.share * kBlockSlices) {
    const Block block = block_of(panel, row, (first + at) / kBlockSlices);
    UNROLL for (U32 i = 0; i < kPartSlices; ++i) {
#ifdef TYPE_Q6_K  // Slices that are two apart share all their words.
      const U32 slice = Part / 2 * 4 + Part % 2 + 2 * i;
#else
      const U32 slice = Part * kPartSlices + i;
#endif
      sum = add_slice(sum, block, slice * kSlice, x[at + slice]);
    }
    count_weights(4 * kSlice * kPartSlices, 0);
  }
#if !WHOLE_SLICES
  if (at == whole && whole < kStagedSlices && depth % kSlice != 0)
    sum = add_last_slice(sum, block_of(panel, row, depth / BLOCK_VALUES), x[at], depth % kSlice);
#endif
  return sum;
}

/// Adds up the threads' sums. Lane r of warp t gets row r of team t. The whole block must call it.
DEVICE float team_total(const Parameters& p, MatVecMemory& shared, Floats sum) {
  __syncthreads();
  shared.sums[own_column() * kBlockParts + own_part()][threadIdx.x % kAcross] = sum;
  __syncthreads();
  const U32 count = p.args.share * kBlockParts;
  if ((SUBGROUP_ID + 1) * p.args.share > kColumns) return 0;
  float total = 0;
#pragma unroll 4
  for (U32 i = 0; i < count; ++i)
    total += shared.sums[SUBGROUP_ID * count + i][SUBGROUP_LANE / 4].lane[SUBGROUP_LANE % 4];
  return total;
}

DEVICE void matvec(const Parameters& p) {
  auto& shared = shared_memory<MatVecMemory>();
  const U32 uses = gridDim.x / p.args.count;
  const U32 use = blockIdx.x % uses;
  const U32 expert =
      chosen_matrix(p.args.routing, buffer_at(p, kChoices), p.args.d, use, fault_of(p), p.args.run);
  const U32 slices = ceil_div(p.args.a.shape[3], kSlice);
  const U32 teams = smaller(kColumns / p.args.share, kMostTeams);
  const U32 team = own_column() / p.args.share;
  const U32 place = own_column() % p.args.share;
  const auto own_panel = [&](U32 first_job, U32 pass) {
    return panel_of(p, expert, team < teams ? first_job + team : ~0U, pass);
  };

  U32 first_job = blockIdx.x / uses * teams;
  Panel panel = own_panel(first_job, 0);
  prefetch(p, panel, place);
  bool has_seen_x = false;
  float gate = 0;
  for (U32 pass = 0; first_job < p.args.jobs;) {
    Floats sum = 0;
    for (U32 first = 0; first < slices; first += kStagedSlices) {
      if (!has_seen_x || slices > kStagedSlices) {
        __syncthreads();
        const U32 x_row = use / batching_of(p.args.routing, p.args.a, nullptr).sharing;
        const float squares =
            lane_sum(stage(p, x_row, first, smaller(slices - first, kStagedSlices), shared.x));
        if (SUBGROUP_LANE == 0)
          shared.squares[SUBGROUP_ID] = squares + (first == 0 ? 0 : shared.squares[SUBGROUP_ID]);
        __syncthreads();
      }
      if (panel.matrix < kMostMatrices) sum = add_staged(sum, p, panel, place, shared.x, first);
    }
    const bool ends_job = pass == 1 || !is_gated(p);
    const U32 next_job = ends_job ? first_job + p.args.count * teams : first_job;
    pass = ends_job ? 0 : 1;
    panel = own_panel(next_job, pass);
    prefetch(p, panel, place);
    has_seen_x = true;

    const float total = team_total(p, shared, sum);
    if (ends_job && SUBGROUP_ID < teams) {
      float squares = 0;
      UNROLL for (const float of_warp : shared.squares) squares += of_warp;
      const float factor = norm_factor(p, squares);
      const Panel done = panel_of(p, expert, first_job + SUBGROUP_ID, 0);
      if (done.matrix < kMostMatrices)
        store_product(p, done.matrix, expert, use, done.own_row + SUBGROUP_LANE,
                      (is_gated(p) ? gate : total) * factor, total * factor);
    }
    gate = total;
    first_job = next_job;
  }
}
