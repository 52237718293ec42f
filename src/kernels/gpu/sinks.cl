// Each row of a is one head's attention, and then the logarithm of its sum of e^score. The head's sink, in b,
// takes its share of that sum. A group takes one row.
#include "kernels/gpu/views.cl"

KERNEL(sinks) {
  const U32 size = args.result.shape[3];
  GLOBAL const float* in = floats_in(a, args.a) + GROUP_ID * (size + 1);
  const float sink = floats_in(b, args.b)[GROUP_ID % args.result.shape[2] * args.b.strides[3]];
  const float kept = 1 / (1 + exp(sink - in[size]));
  FOR_TASKS(i, size) floats_out(result, args.result)[GROUP_ID * size + i] = in[i] * kept;
}
