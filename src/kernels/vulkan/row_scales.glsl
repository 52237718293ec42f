// For each contiguous row of a: a power of two that keeps its values within the range of F16. A group takes one row.
#include "kernels/gpu/group_sum.cl"

KERNEL(row_scales) {
  NEW_LOCAL(GroupSums, group_sums);
  // The sum of the magnitudes bounds each of them, and leaves the usual ones far above the subnormal numbers.
  float sum = 0;
  FOR_TASKS(i, args.a.shape[3]) sum += abs(load_float(whole_row(a, args.a, GROUP_ID), i));
  const uint exponent = clamp(floatBitsToUint(group_sum(group_sums, sum)) >> 23 & 0xFFU, 30U, 254U);
  if (LOCAL_ID == 0) store_word(data_of(result, args.result), GROUP_ID, (268 - exponent) << 23);
}
