// Keeps the `count` best rows of each token in a. A group takes one token, and a work-item takes a row. A row's
// place is the number of those that beat it, so no work-item waits.
#include "kernels/gpu/views.cl"

DEVICE float sum_of_best_two(Pointer base, View view, U32 row) {
  const Pointer x = row_of(base, view, row);
  float best = -INFINITY;
  float second = -INFINITY;
  for (U32 i = 0; i < view.shape[3]; ++i) {
    const float score = load_float(x, i * view.strides[3]);
    if (isnan(score)) continue;
    second = fmax(second, score < best ? score : best);
    best = fmax(best, score);
  }
  return isnan(best + second) ? -INFINITY : best + second;
}

KERNEL(keep_top_groups) {
  const U32 rows = args.a.shape[2];
  FOR_TASKS(i, rows) {
    const U32 row = GROUP_ID * rows + i;
    const float own = sum_of_best_two(a, args.a, row);
    U32 place = 0;
    for (U32 j = 0; j < rows; ++j) {
      const float other = sum_of_best_two(a, args.a, GROUP_ID * rows + j);
      place += other > own || (other == own && j < i) ? 1 : 0;
    }
    const Pointer x = row_of(a, args.a, row);
    for (U32 j = 0; j < args.a.shape[3]; ++j) {
      store_float(whole_row(result, args.result, row), j,
                  place < args.count ? load_float(x, j * args.a.strides[3]) : -INFINITY);
    }
  }
}
