// A group takes one row of a.
#include "kernels/gpu/views.cl"

KERNEL(softmax) {
  LOCAL float tops[GROUP];
  LOCAL float totals[GROUP];
  const U32 size = args.a.shape[3];
  const U32 stride = args.a.strides[3];
  const U32 busy = smaller(size, GROUP);
  GLOBAL const float* x = floats_in(a, args.a) + row_start(args.a, GROUP_ID);

  float top = -FLT_MAX;
  FOR_TASKS(i, size) top = x[i * stride] > top ? x[i * stride] : top;
  tops[LOCAL_ID] = top;
  BARRIER();
  for (U32 i = 0; i < busy; ++i) top = tops[i] > top ? tops[i] : top;

  float own = 0;
  FOR_TASKS(i, size) own += exp(x[i * stride] - top);
  totals[LOCAL_ID] = own;
  BARRIER();
  float total = 0;
  for (U32 i = 0; i < busy; ++i) total += totals[i];

  GLOBAL float* out = floats_out(result, args.result) + GROUP_ID * size;
  FOR_TASKS(i, size) out[i] = total == 0 ? 0 : exp(x[i * stride] - top) / total;
}
