// result = a x b for a few contiguous rows of a, and weights b in panels. A group takes one row of a and
// one panel. Neighbouring work-items read neighbouring lanes, and each sums one part of the slices.
#include "kernels/gpu/decoders.cl"

#define ACROSS (kPanelRows / VECTOR)

/// Adds the products of the first `count` values of a slice, which starts at value `first` of its block.
DEVICE Floats add_slice(Floats sum, Block block, U32 first, GLOBAL const float* x, U32 count) {
  UNROLL for (U32 run = 0; run < kSlice; run += 16) {
    const Scales with = scales_of(block, first + run);
    UNROLL for (U32 i = run; i < run + 16; i += 4) {
      const Quad weights = decode(block, with, first + i);
      UNROLL for (U32 next = 0; next < 4; ++next) {
        if (i + next < count) sum = MULTIPLY_ADD(weights.values[next], FLOATS(x[i + next]), sum);
      }
    }
  }
  return sum;
}

KERNEL(matvec) {
  LOCAL Floats sums[kSumParts * ACROSS];
  const U32 tokens = row_count(args.a);
  const U32 token = GROUP_ID % tokens;
  const U32 panel_row = (args.b.first_row / kPanelRows + GROUP_ID / tokens) * kPanelRows;
  const U32 depth = args.b.shape[3];
  GLOBAL const float* x = floats_in(a, args.a) + token * depth;

  FOR_TASKS(task, kSumParts * ACROSS) {
    const U32 row = panel_row + task % ACROSS * VECTOR;
    Floats sum = FLOATS(0);
    U32 column = task / ACROSS * kSlice;
    for (; column + kSlice <= depth; column += kSumParts * kSlice) {
      sum =
          add_slice(sum, block_in_panels(b, args.b, row, column), column % BLOCK_VALUES, x + column, kSlice);
    }
    if (!WHOLE_SLICES && column < depth) {
      sum = add_slice(sum, block_in_panels(b, args.b, row, column), 0, x + column, depth - column);
    }
    sums[task] = sum;
  }
  BARRIER();

  FOR_TASKS(lane, kPanelRows) {
    float total = 0;
    UNROLL for (U32 part = 0; part < kSumParts; ++part) {
      total += ((IN_LOCAL float*)sums)[part * kPanelRows + lane];
    }
    const U32 row = panel_row + lane - args.b.first_row;  // Wraps around before the first row.
    if (row < args.b.shape[2]) floats_out(result, args.result)[token * args.b.shape[2] + row] = total;
  }
}
