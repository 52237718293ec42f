// A group takes one row of a. A value's place is the number of those that beat it, so no work-item waits.
#include "kernels/gpu/views.cl"

DEVICE float ranked(float x) { return x == x ? x : -INFINITY; }

KERNEL(top_k) {
  const U32 size = args.a.shape[3];
  const U32 stride = args.a.strides[3];
  const U32 wanted = args.result.shape[3];
  GLOBAL const float* x = floats_in(a, args.a) + row_start(args.a, GROUP_ID);
  GLOBAL I32* out = (GLOBAL I32*)(result + args.result.offset) + GROUP_ID * wanted;
  FOR_TASKS(i, size) {
    const float own = ranked(x[i * stride]);
    U32 place = 0;
    for (U32 j = 0; j < size && place < wanted; ++j) {
      const float other = ranked(x[j * stride]);
      place += other > own || (other == own && j < i) ? 1 : 0;
    }
    if (place < wanted) out[place] = (I32)i;
  }
}
