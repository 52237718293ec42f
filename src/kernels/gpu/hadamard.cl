// A group takes one row of a, and transforms kHadamardValues of it at a time in local memory.
#include "kernels/gpu/views.cl"

KERNEL(hadamard) {
  LOCAL float values[kHadamardValues];
  const U32 size = args.a.shape[3];
  const float factor = 1 / sqrt((float)args.count);
  GLOBAL const float* x = floats_in(a, args.a) + row_start(args.a, GROUP_ID);
  GLOBAL float* out = floats_out(result, args.result) + GROUP_ID * size;

  for (U32 first = 0; first < size; first += kHadamardValues) {
    const U32 taken = smaller(size - first, kHadamardValues);
    FOR_TASKS(i, taken) values[i] = x[(first + i) * args.a.strides[3]] * factor;
    BARRIER();
    for (U32 distance = 1; distance < args.count; distance *= 2) {
      FOR_TASKS(pair, taken / 2) {
        const U32 low = 2 * pair - (pair & (distance - 1));
        const float one = values[low];
        const float other = values[low + distance];
        values[low] = one + other;
        values[low + distance] = one - other;
      }
      BARRIER();
    }
    FOR_TASKS(i, taken) out[first + i] = values[i];
    BARRIER();
  }
}
