// A group takes one row of a, and transforms kHadamardValues of it at a time in local memory.
#include "kernels/gpu/views.cl"

STRUCT(Transform) { float values[kHadamardValues]; };
DECLARE_LOCAL(Transform, transform)

KERNEL(hadamard) {
  NEW_LOCAL(Transform, transform);
  const U32 size = args.a.shape[3];
  const float factor = 1 / sqrt(F32(args.count));
  const Pointer x = row_of(a, args.a, GROUP_ID);

  for (U32 first = 0; first < size; first += kHadamardValues) {
    const U32 taken = smaller(size - first, kHadamardValues);
    FOR_TASKS(i, taken) IN(transform).values[i] = load_float(x, (first + i) * args.a.strides[3]) * factor;
    BARRIER();
    for (U32 gap = 1; gap < args.count; gap *= 2) {
      FOR_TASKS(pair, taken / 2) {
        const U32 low = 2 * pair - (pair & (gap - 1));
        const float one = IN(transform).values[low];
        const float other = IN(transform).values[low + gap];
        IN(transform).values[low] = one + other;
        IN(transform).values[low + gap] = one - other;
      }
      BARRIER();
    }
    FOR_TASKS(i, taken) store_float(whole_row(result, args.result, GROUP_ID), first + i, IN(transform).values[i]);
    BARRIER();
  }
}
