// A group normalises one row of a, with the weight b. If CENTRED, it first subtracts the mean, and adds
// the bias c.
#include "kernels/gpu/group_sum.cl"

KERNEL(norm) {
  NEW_LOCAL(GroupSums, group_sums);
  const U32 size = args.a.shape[3];
  const U32 stride = args.a.strides[3];
  const Pointer x = row_of(a, args.a, GROUP_ID);

  float mean = 0;
#if CENTRED
  FOR_TASKS(i, size) mean += load_float(x, i * stride);
  mean = group_sum(group_sums, mean) / F32(size);
#endif
  float squares = 0;
  FOR_TASKS(i, size) {
    const float deviation = load_float(x, i * stride) - mean;
    squares += deviation * deviation;
  }
  const float factor = 1 / sqrt(group_sum(group_sums, squares) / F32(size) + args.number);

  FOR_TASKS(i, size) {
    float y = (load_float(x, i * stride) - mean) * factor * load_float(data_of(b, args.b), i * args.b.strides[3]);
#if CENTRED
    y += load_float(data_of(c, args.c), i * args.c.strides[3]);
#endif
    store_float(whole_row(result, args.result, GROUP_ID), i, y);
  }
}
