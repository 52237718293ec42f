// Writes each use's row of x, optionally normalised, at its position in the tiles of x_tiles.cuh. `share` is
// the XForm. A block takes one use.
#pragma once

#include "kernels/cuda/eight.cuh"
#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/x_tiles.cuh"
#include "kernels/gpu/batches.cl"
#include "kernels/gpu/group_sum.cl"

// The whole warp must call these three. `tile` is null beyond the row's end.
DEVICE void store_codes(CodeTile* tile, U32 use, U32 quarter, const Eight& x) {
  const EightCodes codes = round_to_codes(x);
  if (tile == nullptr) return;
  UNROLL for (U32 i = 0; i < 2; ++i) {
    WordPair& pair = tile->codes[use][quarter % 2 * 2 + i];
    (quarter < 2 ? pair.low : pair.high) = codes.words[i];
  }
  if (quarter % 2 == 0) {
    tile->scales[use / 2].lane[use % 2 * 2 + quarter / 2] =
        quarter == 0 ? codes.scale : -kOriginValue * codes.scale;
    tile->sums[use / 2].lane[use % 2 * 2 + quarter / 2] = codes.scale * static_cast<float>(codes.sum);
  }
}

DEVICE void store_halves(HalfTile* tile, U32 use, U32 quarter, const Eight& x, bool is_bf16) {
  const HalfScale scale(slice_magnitude(x));
  if (tile == nullptr) return;
  Words pairs;
  UNROLL for (U32 i = 0; i < 4; ++i) {
    const float first = x.values[2 * i];
    const float second = x.values[2 * i + 1];
    pairs.lane[i] = is_bf16 ? bf16_of(first) | bf16_of(second) << 16
                            : pair_of_halves(first * scale.up, second * scale.up);
  }
  tile->halves[use][quarter] = pairs;
  if (quarter == 0) tile->scales[use] = is_bf16 ? 1 : scale.down;
}

DEVICE void store_floats(FloatTile* tile, U32 use, U32 quarter, const Eight& x) {
  if (tile == nullptr) return;
  UNROLL for (U32 i = 0; i < 8; ++i) tile->values[4 * quarter + i / 2][use / 2].lane[use % 2 * 2 + i % 2] =
      x.values[i];
}

DEVICE void round_uses(const Parameters& p) {
  const Batching all = batching_of(p.args.routing, p.args.a, start_of<U8>(p, kBatchTable));
  const U32 position = position_of(all, blockIdx.x);
  const U32 depth = p.args.a.shape[3];
  const U32 slices = padded_slices(depth);
  const U32 form = p.args.share;
  const float* row = start_of<const float>(p, kX) + row_start(p.args.a, blockIdx.x / all.sharing);

  float factor = 1;
  if (is_present(p, kNormWeight)) {
    float squares = 0;
    FOR_TASKS(i, depth) squares = fmaf(row[i], row[i], squares);
    factor = norm_factor(p, group_sum(shared_memory<GroupSums>(), squares));
  }
  FOR_TASKS(task, ceil_div(4 * slices, kWarp) * kWarp) {
    Eight x = load_eight(row, 8 * task, depth);
    if (is_present(p, kNormWeight)) {
      const Eight weights = load_eight(start_of<const float>(p, kNormWeight), 8 * task, depth);
      UNROLL for (U32 i = 0; i < 8; ++i) x.values[i] =
          8 * task + i < depth ? x.values[i] * factor * weights.values[i] : 0;
    }
    void* tile = task < 4 * slices ? advanced(start_of<U8>(p, kResult),
                                              position / kFewUses * slices + task / 4, 4 * x_tile_words(form))
                                   : nullptr;
    if (form == kXCodes) {
      store_codes(static_cast<CodeTile*>(tile), position % kFewUses, task % 4, x);
    } else if (form == kXF32) {
      store_floats(static_cast<FloatTile*>(tile), position % kFewUses, task % 4, x);
    } else {
      store_halves(static_cast<HalfTile*>(tile), position % kFewUses, task % 4, x, form == kXBF16);
    }
  }
}
