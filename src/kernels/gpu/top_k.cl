// A group takes one row of a. A value's place is the number of those that beat it, so no work-item waits.
#include "kernels/gpu/views.cl"

DEVICE float ranked(float x) { return isnan(x) ? -INFINITY : x; }

KERNEL(top_k) {
  const U32 size = args.a.shape[3];
  const U32 stride = args.a.strides[3];
  const U32 wanted = args.result.shape[3];
  const Pointer x = row_of(a, args.a, GROUP_ID);
  FOR_TASKS(i, size) {
    const float own = ranked(load_float(x, i * stride));
    U32 place = 0;
    for (U32 j = 0; j < size && place < wanted; ++j) {
      const float other = ranked(load_float(x, j * stride));
      place += other > own || (other == own && j < i) ? 1 : 0;
    }
    if (place < wanted) store_word(whole_row(result, args.result, GROUP_ID), place, i);
  }
}
