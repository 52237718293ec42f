// The product for several tokens, of a dense matrix or of experts: each batch of batches.cl times up to
// kMostMatrices matrices, and the epilogue. The weights are read and decoded once for the batch.
//
// `count` blocks take each batch, and each of those takes `share` panels. Its warps are dealt to those
// panels, to the two matrices of a gate, and then to parts of the rows' length.
#pragma once

#include "kernels/cuda/slice_product.cuh"

/// What one warp multiplies.
struct WarpJob {
  Panel panel;
  U32 part;
  U32 parts;
  const XTile* x;
};

/// A warp takes `StepSlices` slices in each step. More of them have more loads under way, but take more
/// registers.
template <U32 Tiles, U32 StepSlices>
DEVICE void add_panel(const Parameters& p, const WarpJob& job, TileSums* sums) {
  constexpr U32 kStepBytes = BLOCK_BYTES * kPanelRows * StepSlices / kBlockSlices;
  constexpr U32 kStepsAhead = (4096 + kStepBytes - 1) / kStepBytes;
  const U32 depth = p.args.a.shape[3];
  const U32 blocks = ceil_div(depth, BLOCK_VALUES);
  const U32 steps = ceil_div(depth, StepSlices * kSlice);
#pragma unroll 1
  for (U32 step = job.part; step < steps; step += job.parts) {
    const U32 ahead = (step + kStepsAhead * job.parts) * kStepBytes + 64 * SUBGROUP_LANE;
    UNROLL for (U32 at = 0; at < kStepBytes; at += 64 * kWarp) {
      if (at + 64 * SUBGROUP_LANE < kStepBytes && (ahead + at) / (BLOCK_BYTES * kPanelRows) < blocks)
        prefetch_to_l2(job.panel.start + ahead + at);
    }
    UNROLL for (U32 i = 0; i < StepSlices; ++i) {
      // A last step of small blocks may pass the row's end. x is zero there, and the last block is taken
      // again.
      const U32 slice = step * StepSlices + i;
      U32 number = step / (StepSlices < kBlockSlices ? kBlockSlices / StepSlices : 1);
      if (StepSlices > kBlockSlices)
        number = smaller(step * (StepSlices / kBlockSlices) + i / kBlockSlices, blocks - 1);
      add_tiles<Tiles>(sums, block_of(job.panel, SUBGROUP_LANE / 4 * 4, number),
                       slice % kBlockSlices * kSlice, depth - slice * kSlice, job.x + slice,
                       padded_slices(depth));
    }
    count_weights(kSlice * StepSlices, Tiles);
  }
}

/// Adds up the warps' sums of the uses from `first` on, and stores them. The whole block must call it.
DEVICE void finish_tile(const Parameters& p, const Batching& all, const Batch& batch, U32 first, U32 parts,
                        TileSums sums) {
  // The spare vector spreads the uses over the banks.
  auto& shared = shared_memory<Floats[kBlockWarps][kFewUses][kAcross + 1]>();
  __syncthreads();
  UNROLL for (U32 i = 0; i < 2; ++i) shared[SUBGROUP_ID][threadIdx.x % 4 * 2 + i][SUBGROUP_LANE / 4] =
      sums.of_use[i];
  __syncthreads();
  static_assert(kBlockWarps == kFewUses);
  if (first + SUBGROUP_ID >= batch.count) return;
  const U32 use = use_at(all, batch.first + first + SUBGROUP_ID);
  const auto total = [&](U32 first_warp) {
    float sum = 0;
#pragma unroll 1
    for (U32 warp = first_warp; warp < first_warp + parts; ++warp)
      sum += shared[warp][SUBGROUP_ID][SUBGROUP_LANE / 4].lane[SUBGROUP_LANE % 4];
    return sum;
  };
#pragma unroll 1
  for (U32 i = 0; i < p.args.share; ++i) {
    const Panel panel = panel_of(p, batch.matrix, blockIdx.x % p.args.count * p.args.share + i, 0);
    if (panel.matrix == kMostMatrices) return;
    const U32 warp = i * (kBlockWarps / p.args.share);
    store_product(p, panel.matrix, batch.matrix, use, panel.own_row + SUBGROUP_LANE, total(warp),
                  is_gated(p) ? total(warp + parts) : 0);
  }
}

/// A block holds the sums of up to `MostTiles` tiles, which is 1 or 8.
template <U32 MostTiles>
DEVICE void batch_product(const Parameters& p) {
  constexpr U32 kStep = WHOLE_SLICES ? 2 : 1;
  // In a whole block, every offset and shift is a constant. The large decoders of few bits leave no room for
  // that beside 8 tiles.
  constexpr bool kHasRoom = WHOLE_SLICES && (MostTiles == 1 || BLOCK_BYTES * 8 >= BLOCK_VALUES * 4);
#ifdef HAS_GRID
  constexpr U32 kWideStep = kSliceStep;  // The look-ups of a whole block would not fit the registers.
#else
  constexpr U32 kWideStep = kBlockSlices > kSliceStep ? kBlockSlices : kSliceStep;
#endif
  const Batching all = batching_of(p.args.routing, p.args.a, start_of<U8>(p, kBatchTable));
  const Batch batch = batch_of(all, blockIdx.x / p.args.count);
  const U32 panel_warps = kBlockWarps / p.args.share;
  const U32 parts = is_gated(p) ? panel_warps / 2 : panel_warps;
  WarpJob job{panel_of(p, batch.matrix, blockIdx.x % p.args.count * p.args.share + SUBGROUP_ID / panel_warps,
                       SUBGROUP_ID % panel_warps / parts),
              SUBGROUP_ID % parts, parts};

  for (U32 first = 0; first < batch.count; first += MostTiles * kFewUses) {
    const U32 tiles = smaller(ceil_div(batch.count - first, kFewUses), MostTiles);
    job.x = start_of<const XTile>(p, kRoundedX) +
            (batch.first + first) / kFewUses * padded_slices(p.args.a.shape[3]);
    TileSums sums[MostTiles] = {};
    // The number of tiles is rounded up. Whatever the spare ones hold, their sums are not stored.
    if (job.panel.matrix < kMostMatrices) {
      if (tiles == 1) add_panel<1, kHasRoom ? kWideStep : kStep>(p, job, sums);
      if constexpr (MostTiles > 1) {
        if (tiles == 2) add_panel<2, kStep>(p, job, sums);
        if (tiles == 3 || tiles == 4) add_panel<4, kStep>(p, job, sums);
        if (tiles > 4) add_panel<8, 1>(p, job, sums);
      }
    }
    // The sums move down in each round, since an index that is not constant would keep them out of registers.
#pragma unroll 1
    for (U32 tile = 0; tile < tiles; ++tile) {
      finish_tile(p, all, batch, first + tile * kFewUses, parts, sums[0]);
      UNROLL for (U32 next = 1; next < MostTiles; ++next) sums[next - 1] = sums[next];
    }
  }
}
