// Each row of a is one head's attention, and then the logarithm of its sum of e^score. The head's sink, in b,
// takes its share of that sum. A group takes one row.
#include "kernels/gpu/views.cl"

KERNEL(sinks) {
  const U32 size = args.result.shape[3];
  const Pointer attended = whole_row(a, args.a, GROUP_ID);
  const float sink = load_float(data_of(b, args.b), GROUP_ID % args.result.shape[2] * args.b.strides[3]);
  const float kept = 1 / (1 + exp(sink - load_float(attended, size)));
  FOR_TASKS(i, size) store_float(whole_row(result, args.result, GROUP_ID), i, load_float(attended, i) * kept);
}
