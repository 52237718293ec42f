// A group takes one row of a.
#include "kernels/gpu/views.cl"

KERNEL(softmax) {
  LOCAL float max_scores[GROUP];
  LOCAL float sums[GROUP];
  const U32 size = args.a.shape[3];
  const U32 stride = args.a.strides[3];
  const U32 busy = smaller(size, GROUP);
  GLOBAL const float* x = floats_in(a, args.a) + row_start(args.a, GROUP_ID);

  float max_score = -FLT_MAX;
  FOR_TASKS(i, size) max_score = x[i * stride] > max_score ? x[i * stride] : max_score;
  max_scores[LOCAL_ID] = max_score;
  BARRIER();
  for (U32 i = 0; i < busy; ++i) max_score = max_scores[i] > max_score ? max_scores[i] : max_score;

  float own = 0;
  FOR_TASKS(i, size) own += exp(x[i * stride] - max_score);
  sums[LOCAL_ID] = own;
  BARRIER();
  float sum = 0;
  for (U32 i = 0; i < busy; ++i) sum += sums[i];

  GLOBAL float* out = floats_out(result, args.result) + GROUP_ID * size;
  FOR_TASKS(i, size) out[i] = sum == 0 ? 0 : exp(x[i * stride] - max_score) / sum;
}
