// A group takes one row of a.
#include "kernels/gpu/group_sum.cl"

STRUCT(Maxima) { float of_item[GROUP]; };
DECLARE_LOCAL(Maxima, maxima)

KERNEL(softmax) {
  NEW_LOCAL(Maxima, maxima);
  NEW_LOCAL(GroupSums, group_sums);
  const U32 size = args.a.shape[3];
  const U32 stride = args.a.strides[3];
  const Pointer x = row_of(a, args.a, GROUP_ID);

  float max_score = -FLT_MAX;
  FOR_TASKS(i, size) max_score = fmax(max_score, load_float(x, i * stride));
  IN(maxima).of_item[LOCAL_ID] = max_score;
  BARRIER();
  for (U32 i = 0; i < smaller(size, GROUP); ++i) max_score = fmax(max_score, IN(maxima).of_item[i]);

  float own = 0;
  FOR_TASKS(i, size) own += exp(load_float(x, i * stride) - max_score);
  const float sum = group_sum(group_sums, own);
  FOR_TASKS(i, size) {
    store_float(whole_row(result, args.result, GROUP_ID), i, sum == 0 ? 0 : exp(load_float(x, i * stride) - max_score) / sum);
  }
}
