// A group normalises one row of a, with the weight b. If CENTRED, it first subtracts the mean, and adds
// the bias c.
#include "kernels/gpu/views.cl"

#define SHARED_FLOATS (GROUP + 8)

/// The sum over the group, for every work-item.
DEVICE float group_sum(float x, IN_LOCAL float* shared) {
  float sum = 0;
#if HAS_SUBGROUPS
  const float own = SUBGROUP_SUM(x);
  if (SUBGROUP_LANE == 0) shared[SUBGROUP_ID] = own;
  BARRIER();
  for (U32 i = 0; i < SUBGROUP_COUNT; ++i) sum += shared[i];
#else
  shared[LOCAL_ID] = x;
  BARRIER();
  if (LOCAL_ID < 8) {
    float eighth = 0;
    UNROLL for (U32 i = 0; i < GROUP; i += 8) eighth += shared[i + LOCAL_ID];
    shared[GROUP + LOCAL_ID] = eighth;
  }
  BARRIER();
  UNROLL for (U32 i = 0; i < 8; ++i) sum += shared[GROUP + i];
#endif
  return sum;
}

KERNEL(norm) {
  LOCAL float shared[1 + CENTRED][SHARED_FLOATS];
  const U32 size = args.a.shape[3];
  const U32 stride = args.a.strides[3];
  GLOBAL const float* x = floats_in(a, args.a) + row_start(args.a, GROUP_ID);

  float mean = 0;
#if CENTRED
  FOR_TASKS(i, size) mean += x[i * stride];
  mean = group_sum(mean, shared[1]) / (float)size;
#endif
  float squares = 0;
  FOR_TASKS(i, size) squares += (x[i * stride] - mean) * (x[i * stride] - mean);
  const float factor = 1 / sqrt(group_sum(squares, shared[0]) / (float)size + args.number);

  FOR_TASKS(i, size) {
    float y = (x[i * stride] - mean) * factor * floats_in(b, args.b)[i * args.b.strides[3]];
    if (CENTRED) y += floats_in(c, args.c)[i * args.c.strides[3]];
    floats_out(result, args.result)[GROUP_ID * size + i] = y;
  }
}
