// Merges a, the `mode` parts that attention.cl left, for the keys b, the values c and the ranges d. A group
// takes one head of one token.
#include "kernels/gpu/context_parts.cl"

KERNEL_WITH(merge_parts, EXTRA(page_table)) {
  const U32 size = args.c.shape[3];
  const Pointer to = whole_row(result, args.result, GROUP_ID);
  const Paging paging = paging_of(page_table, page_table_view, args.b, fault, args.run);
  const Range range = range_of(d, args.d, GROUP_ID / args.result.shape[2], paging.slots, fault, args.run);
  FOR_TASKS(i, size) {
    Softmax whole = empty_softmax();
    float value = 0;
    for (U32 part = 0; part < range.parts; ++part) {
      const Pointer from = whole_row(a, args.a, GROUP_ID * args.mode + part);
      whole = with_part(whole, load_float(from, size), load_float(from, size + 1));
      value = merged_value(whole, value, load_float(from, i), part + 1 == range.parts);
    }
    store_float(to, i, value);
    if (i == 0 && args.result.shape[3] > size) store_float(to, size, log_sum_exp(whole.max_score, whole.exp_sum));
  }
}
