// One row of x times one panel of weights, by a whole group. Neighbouring work-items read neighbouring lanes,
// and each sums one part of the slices.
#include "kernels/gpu/decoders.cl"

#define PANEL_VECTORS (kPanelRows / VECTOR)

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

/// `panel` counts from the one with the matrix's first row. `sums` has kSumParts * PANEL_VECTORS entries.
DEVICE void multiply_panel(IN_LOCAL Floats* sums, GLOBAL float* out, GLOBAL const float* x,
                           GLOBAL const U8* buffer, View matrix, U32 panel) {
  const U32 panel_row = (matrix.first_row / kPanelRows + panel) * kPanelRows;
  const U32 depth = matrix.shape[3];
  FOR_TASKS(task, kSumParts * PANEL_VECTORS) {
    const U32 row = panel_row + task % PANEL_VECTORS * VECTOR;
    Floats sum = FLOATS(0);
    U32 column = task / PANEL_VECTORS * kSlice;
    for (; column + kSlice <= depth; column += kSumParts * kSlice) {
      sum = add_slice(sum, block_in_panels(buffer, matrix, row, column), column % BLOCK_VALUES, x + column,
                      kSlice);
    }
    if (!WHOLE_SLICES && column < depth) {
      sum = add_slice(sum, block_in_panels(buffer, matrix, row, column), 0, x + column, depth - column);
    }
    sums[task] = sum;
  }
  BARRIER();

  FOR_TASKS(lane, kPanelRows) {
    float total = 0;
    UNROLL for (U32 part = 0; part < kSumParts; ++part) {
      total += ((IN_LOCAL float*)sums)[part * kPanelRows + lane];
    }
    const U32 row = panel_row + lane - matrix.first_row;  // Wraps around before the first row.
    if (row < matrix.shape[2]) out[row] = total;
  }
}
