// result = a x b for a few contiguous rows of a, and weights b in panels. A group takes one row of a and
// one panel.
#include "kernels/gpu/panel_product.cl"

KERNEL(matvec) {
  LOCAL Floats sums[kSumParts * PANEL_VECTORS];
  const U32 tokens = row_count(args.a);
  const U32 token = GROUP_ID % tokens;
  multiply_panel(sums, floats_out(result, args.result) + token * args.b.shape[2],
                 floats_in(a, args.a) + token * args.b.shape[3], b, args.b, GROUP_ID / tokens);
}
