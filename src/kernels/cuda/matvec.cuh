// For each of a few tokens: x, optionally normalised, times up to kMostMatrices matrices in panels, and the
// epilogue. `count` blocks share a token's panels. A block stages x in shared memory, and then takes one
// panel at a time: each thread loads 16 bytes at once, which are a word of four rows.
#pragma once

#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/staged_x.cuh"

constexpr U32 kAcross = kPanelRows / 4;
constexpr U32 kMatVecWarps = kMatVecThreads / kWarp;
constexpr U32 kBlockSlices = BLOCK_VALUES / kSlice;
/// A warp takes one part of four blocks. A K-quant has four parts, so that few rows still fill a card.
constexpr U32 kBlockParts = kBlockSlices > 4 ? 4 : kBlockSlices;
/// Small blocks are taken in twos, to have enough loads under way.
constexpr int kBlocksAtOnce = WHOLE_SLICES && kBlockSlices == 1 ? 2 : 1;
/// Of a longer row, one piece is staged after another, for each panel again.
constexpr U32 kStagedSlices = (42 << 10) / sizeof(StagedSlice);
static_assert(kStagedSlices % kBlockSlices == 0);

struct MatVecMemory {
  StagedSlice x[kStagedSlices];
  Floats sums[2][kMatVecWarps][kAcross];
  float squares[kMatVecWarps];
};

struct Panel {
  U32 matrix;  ///< kMostMatrices after the last panel.
  U32 row;     ///< Its first, counted from the start of the buffer.
};

/// A job is one panel, or with a gate the same panel of both matrices, in two passes.
DEVICE Panel panel_of(const Parameters& p, U32 job, U32 pass) {
  for (U32 matrix = pass; matrix < (is_gated(p) ? pass + 1 : kMostMatrices); ++matrix) {
    const View& view = view_at(p, kMatrix + matrix);
    const U32 panels = ceil_div(view.first_row % kPanelRows + view.shape[2], kPanelRows);
    if (job < panels) return {matrix, (view.first_row / kPanelRows + job) * kPanelRows};
    job -= panels;
  }
  return {kMostMatrices, 0};
}

DEVICE Block block_of(const Parameters& p, Panel panel, U32 row, U32 column) {
  return block_in_panels(buffer_at(p, kMatrix + panel.matrix), view_at(p, kMatrix + panel.matrix),
                         panel.row + row, column);
}

/// Keeps the memory busy while the block stages x or waits at a barrier.
DEVICE void prefetch(const Parameters& p, Panel panel) {
  constexpr U32 kStep = 64;
  constexpr U32 kMostBytes = 64 << 10;  // Those of all blocks are well within the L2 cache.
  if (panel.matrix == kMostMatrices) return;
  const U32 blocks = smaller(ceil_div(p.args.a.shape[3], BLOCK_VALUES), kMostBytes);
  const U32 bytes = smaller(blocks * (BLOCK_BYTES * kPanelRows), kMostBytes);
  const U8* start = block_of(p, panel, 0, 0).start;
  for (U32 at = threadIdx.x * kStep; at < bytes; at += kMatVecThreads * kStep) prefetch_to_l2(start + at);
}

/// Adds this thread's share of the products with the staged slices, of which `first` is the first. The warp's
/// part becomes a constant, and with it every offset and shift of the decoder.
template <U32 Part = 0>
DEVICE Floats add_staged(Floats sum, const Parameters& p, Panel panel, const StagedSlice* x, U32 first) {
  if constexpr (Part + 1 < kBlockParts) {
    if (SUBGROUP_ID % kBlockParts != Part) return add_staged<Part + 1>(sum, p, panel, x, first);
  }
  constexpr U32 kPartSlices = kBlockSlices / kBlockParts;
  const U32 depth = p.args.a.shape[3];
  const U32 row = threadIdx.x % kAcross * 4;
  const U32 whole = smaller(depth / kSlice - first, kStagedSlices);
  U32 at = (SUBGROUP_ID / kBlockParts * (kWarp / kAcross) + SUBGROUP_LANE / kAcross) * kBlockSlices;
#pragma unroll kBlocksAtOnce
  for (; at < whole; at += kMatVecThreads / kAcross * kPartSlices) {
    const Block block = block_of(p, panel, row, (first + at) * kSlice);
    UNROLL for (U32 slice = Part * kPartSlices; slice < (Part + 1) * kPartSlices; ++slice) {
      sum = add_slice(sum, block, slice * kSlice, x[at + slice]);
    }
  }
#if !WHOLE_SLICES
  if (at == whole && whole < kStagedSlices && depth % kSlice != 0)
    sum = add_last_slice(sum, block_of(p, panel, row, depth - depth % kSlice), x[at], depth % kSlice);
#endif
  return sum;
}

DEVICE void finish_job(const Parameters& p, MatVecMemory& shared, U32 token, Panel panel) {
  float sums[2] = {0, 0};
  float squares = 0;
  __syncthreads();
  if (threadIdx.x < kPanelRows) {
    UNROLL for (U32 warp = 0; warp < kMatVecWarps; ++warp) {
      sums[0] += shared.sums[0][warp][threadIdx.x / 4].lane[threadIdx.x % 4];
      if (is_gated(p)) sums[1] += shared.sums[1][warp][threadIdx.x / 4].lane[threadIdx.x % 4];
      squares += shared.squares[warp];
    }
  }
  __syncthreads();
  if (threadIdx.x >= kPanelRows) return;
  const float factor = norm_factor(p, squares);
  const U32 row = panel.row + threadIdx.x - view_at(p, kMatrix + panel.matrix).first_row;  // May wrap around.
  store_product(p, panel.matrix, token, row, sums[0] * factor, sums[1] * factor);
}

DEVICE void matvec(const Parameters& p) {
  auto& shared = shared_memory<MatVecMemory>();
  const U32 tokens = row_count(p.args.a);
  const U32 token = blockIdx.x % tokens;  // So neighbouring blocks find their weights in the cache.
  const U32 slices = ceil_div(p.args.a.shape[3], kSlice);
  const U32 passes = is_gated(p) ? 2 : 1;
  const U32 lane = threadIdx.x % kWarp;
  const U32 warp = threadIdx.x / kWarp;

  U32 job = blockIdx.x / tokens;
  Panel panel = panel_of(p, job, 0);
  prefetch(p, panel);
  bool has_seen_x = false;
  for (U32 pass = 0; panel.matrix < kMostMatrices;) {
    const bool ends_job = pass + 1 == passes;
    const Panel next = ends_job ? panel_of(p, job + p.args.count, 0) : panel_of(p, job, 1);
    Floats sum = 0;
    float squares = 0;
    for (U32 first = 0; first < slices; first += kStagedSlices) {
      if (!has_seen_x || slices > kStagedSlices) {
        __syncthreads();
        squares += stage(p, token, first, smaller(slices - first, kStagedSlices), shared.x);
        __syncthreads();
      }
      sum = add_staged(sum, p, panel, shared.x, first);
    }
    prefetch(p, next);
    if (!has_seen_x) {
      squares = lane_sum(squares);
      if (lane == 0) shared.squares[warp] = squares;
      has_seen_x = true;
    }
    UNROLL for (float& of_row : sum.lane) of_row = lane_sum(of_row, kAcross);
    if (lane < kAcross) shared.sums[pass][warp][lane] = sum;
    if (ends_job) {
      finish_job(p, shared, token, panel_of(p, job, 0));
      job += p.args.count;
    }
    pass = ends_job ? 0 : 1;
    panel = next;
  }
}
