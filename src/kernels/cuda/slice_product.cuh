// One slice of a panel times some tiles of x, by a warp. The weights go from memory straight into the
// operands of the tensor cores. Lane 4g + c has rows 4g to 4g + 3 of the panel, and sums their products with
// uses 2c and 2c + 1 of each tile.
#pragma once

#include "kernels/cuda/panel_jobs.cuh"
#include "kernels/cuda/x_tiles.cuh"

struct TileSums {
  Floats of_use[2];
};

template <class T>
DEVICE T load_operand(const T& from) {
  static_assert(sizeof(T) == 16);
  const Words words = load_aligned<U32>(&from);
  if constexpr (std::is_same_v<T, Words>) {
    return words;
  } else {
    return FLOATS_OF_BITS(words);
  }
}

#if WHOLE_SLICES
using XTile = CodeTile;

/// `first` is the slice's first value in its block, and `left` counts the row's values from there on. The
/// tiles of x are `pitch` apart.
template <U32 Tiles>
DEVICE void add_tiles(TileSums* sums, Block block, U32 first, U32 /*left*/, const XTile* x, U32 pitch) {
  constexpr U32 kRuns = kSlice / SCALE_RUN;
  const U32 c = threadIdx.x % 4;
  const Words low = signed_levels<true>(block, first + 4 * c);
  const Words high = signed_levels<true>(block, first + 16 + 4 * c);
  Scales with[kRuns];
  UNROLL for (U32 run = 0; run < kRuns; ++run) with[run] = scales_of(block, first + SCALE_RUN * run);

  UNROLL for (U32 tile = 0; tile < Tiles; ++tile, x += pitch) {
    const WordPair codes = x->codes[SUBGROUP_LANE / 4][c];
    const Floats scales = load_operand(x->scales[c]);
    UNROLL for (U32 run = 0; run < kRuns; ++run) {
      UNROLL for (U32 row = 0; row < 4; row += 2) {
        I32 dots[4] = {kFloatOrigin, kFloatOrigin, kFloatOrigin, kFloatOrigin};
        if constexpr (kRuns == 1) {
          multiply_codes(dots, {low.lane[row], low.lane[row + 1], high.lane[row], high.lane[row + 1]},
                         codes.low, codes.high);
        } else {
          const Words levels = run == 0 ? low : high;
          multiply_codes(dots, levels.lane[row], levels.lane[row + 1], run == 0 ? codes.low : codes.high);
        }
        UNROLL for (U32 i = 0; i < 4; ++i) {
          const float dot = fmaf(__uint_as_float(static_cast<U32>(dots[i])), scales.lane[i % 2 * 2],
                                 scales.lane[i % 2 * 2 + 1]);
          float& sum = sums[tile].of_use[i % 2].lane[row + i / 2];
          sum = fmaf(with[run].scale.lane[row + i / 2], dot, sum);
        }
      }
    }
#ifdef HAS_BIAS
    const Floats halves = load_operand(x->sums[c]);
    UNROLL for (U32 i = 0; i < 2 * kRuns; ++i) {
      const float sum = kRuns == 2 ? halves.lane[i] : halves.lane[2 * i] + halves.lane[2 * i + 1];
      sums[tile].of_use[i / kRuns] =
          MULTIPLY_ADD(with[i % kRuns].bias, Floats(sum), sums[tile].of_use[i / kRuns]);
    }
#endif
  }
}

#elif defined(TYPE_F32) || (defined(TYPE_BF16) && !HAS_BF16_TILES)
using XTile = FloatTile;

/// Without tensor cores, the four lanes that share their rows each decode the whole slice.
template <U32 Tiles>
DEVICE void add_tiles(TileSums* sums, Block block, U32 first, U32 left, const XTile* x, U32 pitch) {
  [[maybe_unused]] constexpr int kPairsAtOnce = Tiles > 2 ? 2 : 8;
#pragma unroll kPairsAtOnce
  for (U32 i = 0; i < kSlice; i += 2) {
    const Floats weights[2] = {i < left ? value_of(block, first + i, 0) : 0,
                               i + 1 < left ? value_of(block, first + i, 1) : 0};
    UNROLL for (U32 tile = 0; tile < Tiles; ++tile) {
      const Floats values = load_operand(x[tile * pitch].values[i / 2][threadIdx.x % 4]);
      UNROLL for (U32 j = 0; j < 4; ++j) {
        sums[tile].of_use[j / 2] =
            MULTIPLY_ADD(weights[j % 2], Floats(values.lane[j]), sums[tile].of_use[j / 2]);
      }
    }
  }
}

#else
using XTile = HalfTile;

#ifdef TYPE_BF16
constexpr bool kIsBF16 = true;
#else
constexpr bool kIsBF16 = false;
#endif

/// Values `i` + `next` and the one after it, of each row.
DEVICE Words halves_of(Block block, U32 i, U32 next) {
#if defined(TYPE_F16) || defined(TYPE_BF16)
  return word(block, 2 * (i + next));
#else
  return each([](float x, float y) { return pair_of_halves(x, y); }, value_of(block, i, next),
              value_of(block, i, next + 1));
#endif
}

template <U32 Tiles>
DEVICE void add_tiles(TileSums* sums, Block block, U32 first, U32 left, const XTile* x, U32 pitch) {
  const U32 c = threadIdx.x % 4;
  Words pairs[4];
  UNROLL for (U32 i = 0; i < 4; ++i) {
    const U32 at = 8 * c + 2 * i;
    const U32 kept = (at < left ? 0xFFFFU : 0) | (at + 1 < left ? 0xFFFF0000U : 0);
    pairs[i] = halves_of(block, first + 8 * c + i / 2 * 4, i % 2 * 2) & kept;
  }
  UNROLL for (U32 tile = 0; tile < Tiles; ++tile, x += pitch) {
    const Words halves = load_operand(x->halves[SUBGROUP_LANE / 4][c]);
    const float scales[2] = {x->scales[2 * c], x->scales[2 * c + 1]};
    UNROLL for (U32 row = 0; row < 4; row += 2) {
      float dots[4] = {};
      UNROLL for (U32 i = 0; i < 4; i += 2) {
        multiply_halves<kIsBF16>(
            dots,
            {pairs[i].lane[row], pairs[i].lane[row + 1], pairs[i + 1].lane[row], pairs[i + 1].lane[row + 1]},
            halves.lane[i], halves.lane[i + 1]);
      }
      UNROLL for (U32 i = 0; i < 4; ++i) {
        float& sum = sums[tile].of_use[i % 2].lane[row + i / 2];
        sum = fmaf(dots[i], scales[i % 2], sum);
      }
    }
  }
}

#endif
