// The form in which matvec.cuh keeps x, and its product with a slice of four rows: as floats for float
// weights, and as signed bytes, for integer dot products, for block types.
#pragma once

#include "kernels/cuda/eight.cuh"
#include "kernels/cuda/panel_jobs.cuh"

#if WHOLE_SLICES

struct StagedSlice {
  Four<I32> codes[2];
  struct alignas(16) {
    float scale;
    float sums[2];  ///< Of the values that each 16 codes stand for.
  } of_codes;
};

/// Four neighbouring lanes hold a slice. The whole warp must call it.
DEVICE void store_quarter(StagedSlice* slice, U32 quarter, const Eight& x) {
  const EightCodes codes = round_to_codes(x);
  if (slice == nullptr) return;
  UNROLL for (U32 i = 0; i < 2; ++i) slice->codes[quarter / 2].lane[quarter % 2 * 2 + i] =
      static_cast<I32>(codes.words[i]);
  if (quarter == 0) slice->of_codes.scale = codes.scale;
  if (quarter % 2 == 0) slice->of_codes.sums[quarter / 2] = codes.scale * static_cast<float>(codes.sum);
}

// The other types leave their zero to the bias, which takes fewer instructions.
#if defined(TYPE_Q8_0) || defined(LEVEL_TABLE)
constexpr bool kLevelsAreCentred = true;
#else
constexpr bool kLevelsAreCentred = false;
#endif

/// The slice starts at value `first` of its block.
DEVICE Floats add_slice(Floats sum, Block block, U32 first, const StagedSlice& x) {
  const auto of_codes = x.of_codes;
  UNROLL for (U32 run = 0; run < 2; ++run) {
    const Four<I32> codes = x.codes[run];
    Four<I32> dots = 0;
    UNROLL for (U32 i = 0; i < 4; ++i) {
      const Words weights = signed_levels<kLevelsAreCentred>(block, first + 16 * run + 4 * i);
      UNROLL for (U32 row = 0; row < 4; ++row) {
        dots.lane[row] = __dp4a(static_cast<I32>(weights.lane[row]), codes.lane[i], dots.lane[row]);
      }
    }
    const Scales with = scales_of(block, first + 16 * run);
    sum = MULTIPLY_ADD(with.scale, FLOATS_OF_INTEGERS(dots) * of_codes.scale, sum);
    if (!kLevelsAreCentred) sum = MULTIPLY_ADD(with.bias, Floats(of_codes.sums[run]), sum);
  }
  return sum;
}

#else

struct StagedSlice {
  Floats values[kSlice / 4];
};

DEVICE void store_quarter(StagedSlice* slice, U32 quarter, const Eight& x) {
  if (slice == nullptr) return;
  UNROLL for (U32 half = 0; half < 2; ++half) slice->values[2 * quarter + half] =
      load_lanes(x.values + 4 * half);
}

DEVICE Floats add_slice(Floats sum, Block block, U32 first, const StagedSlice& x) {
  UNROLL for (U32 i = 0; i < kSlice; i += 4) {
    const Floats four = x.values[i / 4];
    UNROLL for (U32 next = 0; next < 4; ++next) {
      sum = MULTIPLY_ADD(value_of(block, first + i, next), Floats(four.lane[next]), sum);
    }
  }
  return sum;
}

/// Only the first `count` weights are numbers.
DEVICE Floats add_last_slice(Floats sum, Block block, const StagedSlice& x, U32 count) {
#pragma unroll 1
  for (U32 i = 0; i < count; ++i)
    sum = MULTIPLY_ADD(value_of(block, i & ~3U, i % 4), Floats(x.values[i / 4].lane[i % 4]), sum);
  return sum;
}

#endif

/// Stages `count` slices of a row of x, times the norm's weight, from slice `first` on. Returns this
/// thread's share of the sum of x's squares.
DEVICE float stage(const Parameters& p, U32 x_row, U32 first, U32 count, StagedSlice* slices) {
  const U32 depth = p.args.a.shape[3];
  const float* row = start_of<const float>(p, kX) + row_start(p.args.a, x_row);
  const U32 end = smaller(depth, (first + count) * kSlice);
  float squares = 0;
  for (U32 task = threadIdx.x; task < ceil_div(4 * count, kWarp) * kWarp; task += kMatVecThreads) {
    const U32 column = first * kSlice + 8 * task;
    Eight x = load_eight(row, column, end);
    if (is_present(p, kNormWeight)) {
      const Eight weights = load_eight(start_of<const float>(p, kNormWeight), column, end);
      UNROLL for (U32 i = 0; i < 8; ++i) {
        squares = fmaf(x.values[i], x.values[i], squares);
        x.values[i] *= weights.values[i];
      }
    }
    store_quarter(task < 4 * count ? slices + task / 4 : nullptr, task % 4, x);
  }
  return squares;
}
