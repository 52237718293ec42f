// result = contiguous rows of a, each times the expert that c chooses. The experts' rows are one matrix b in
// panels. A group takes one use and one panel. Neighbouring groups take the same panel of their experts, so
// the tokens that share an expert find it in the cache.
#include "kernels/gpu/panel_product.cl"

KERNEL(experts) {
  LOCAL Floats sums[kSumParts * PANEL_VECTORS];
  const U32 uses = row_count(args.result);
  const U32 use = GROUP_ID % uses;
  const U32 rows = args.result.shape[3];
  const U32 count = args.b.shape[2] / rows;
  // Without the choices c, each head uses the matrix of its number.
  const I32 chosen = args.c.shape[3] != 0 ? chosen_index(c, args.c, use) : (I32)(use % count);
  if ((U32)chosen >= count) report(fault, args.run, kFaultExpert, chosen, 0, count);

  View expert = args.b;
  expert.first_row += ((U32)chosen < count ? (U32)chosen : 0) * rows;
  expert.shape[2] = rows;
  const U32 last_panel = (expert.first_row % kPanelRows + rows - 1) / kPanelRows;
  const U32 panel = GROUP_ID / uses;
  if (panel > last_panel) expert.shape[2] = 0;  // Another expert may need this panel. Nothing is stored.
  const U32 x_row = args.a.shape[2] == 1 ? use / args.result.shape[2] : use;
  multiply_panel(sums, floats_out(result, args.result) + use * rows, floats_in(a, args.a) + x_row * args.b.shape[3],
                 b, expert, smaller(panel, last_panel));
}
