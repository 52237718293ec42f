// Keeps the `count` best rows of each token in a. A group takes one token, and a work-item takes a row. A row's
// place is the number of those that beat it, so no work-item waits.
#include "kernels/gpu/views.cl"

DEVICE float sum_of_best_two(GLOBAL const U8* buffer, View view, U32 row) {
  GLOBAL const float* x = floats_in(buffer, view) + row_start(view, row);
  float best = -INFINITY;
  float second = -INFINITY;
  for (U32 i = 0; i < view.shape[3]; ++i) {
    const float score = fmax(x[i * view.strides[3]], -INFINITY);
    second = fmax(second, score < best ? score : best);
    best = fmax(best, score);
  }
  return fmax(best + second, -INFINITY);
}

KERNEL(keep_top_groups) {
  const U32 rows = args.a.shape[2];
  const U32 size = args.a.shape[3];
  FOR_TASKS(i, rows) {
    const U32 row = GROUP_ID * rows + i;
    const float own = sum_of_best_two(a, args.a, row);
    U32 place = 0;
    for (U32 j = 0; j < rows; ++j) {
      const float other = sum_of_best_two(a, args.a, GROUP_ID * rows + j);
      place += other > own || (other == own && j < i) ? 1 : 0;
    }
    GLOBAL const float* x = floats_in(a, args.a) + row_start(args.a, row);
    GLOBAL float* out = floats_out(result, args.result) + row * size;
    for (U32 j = 0; j < size; ++j) out[j] = place < args.count ? x[j * args.a.strides[3]] : -INFINITY;
  }
}
