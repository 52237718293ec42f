// The product for small batches; see product.cl. A group takes one panel, and decodes it once for up to kFewUses rows
// of x. Neighbouring work-items read neighbouring lanes, and each sums one part of the slices.
#include "kernels/gpu/product.cl"

#define PANEL_VECTORS (kPanelRows / VECTOR)
#define OWN_TASKS (kSumParts * PANEL_VECTORS / GROUP)

STRUCT(PartSums) { Floats of_task[kSumParts * PANEL_VECTORS]; };
DECLARE_LOCAL(PartSums, part_sums)

STRUCT(FewRows) {
  Pointer x;
  U32 count;
  U32 starts[kFewUses];
};
STRUCT(FewSums) { Floats of_use[kFewUses]; };

#ifdef HAS_INTEGER_DOT
#include "kernels/vulkan/integer_slice.glsl"
#else
/// Adds the products of the slice at `column`, but for those from `depth` on.
DEVICE FewSums add_slice(FewSums sums, Block block, FewRows rows, U32 column, U32 depth) {
  for (U32 run = 0; run < kSlice; run += 16) {
    const U32 first = column % BLOCK_VALUES + run;
    const Scales with = scales_of(block, first);
    Quad weights[4];
    UNROLL for (U32 quad = 0; quad < 4; ++quad) weights[quad] = decode(block, with, first + 4 * quad);
    UNROLL for (U32 use = 0; use < kFewUses; ++use) {
      if (use >= rows.count) continue;
      const Pointer x = advanced(rows.x, rows.starts[use] + column + run, 4);
      UNROLL for (U32 i = 0; i < 16; ++i) {
        if (WHOLE_SLICES != 0 || column + run + i < depth)
          sums.of_use[use] = MULTIPLY_ADD(weights[i / 4].values[i % 4], FLOATS(load_float(x, i)), sums.of_use[use]);
      }
    }
  }
  return sums;
}
#endif

/// Multiplies the panel that starts at `first_row` for `count` uses, from position `first` on.
DEVICE void multiply_panel(LOCAL(PartSums) part_sums, Pass pass, U32 first_row, Batching all, Pointer x, U32 first, U32 count) {
  const U32 depth = pass.matrix.shape[3];
  FewRows rows;
  rows.x = x;
  rows.count = count;
  UNROLL for (U32 use = 0; use < kFewUses; ++use) rows.starts[use] = use < count ? use_at(all, first + use) / all.sharing * depth : 0;

  FewSums sums[OWN_TASKS];
  for (U32 own = 0; own < OWN_TASKS; ++own) {
    const U32 task = own * GROUP + LOCAL_ID;
    UNROLL for (U32 use = 0; use < kFewUses; ++use) sums[own].of_use[use] = FLOATS(0);
    for (U32 column = task / PANEL_VECTORS * kSlice; column < depth; column += kSumParts * kSlice) {
      const Block block = block_in_panels(pass.weights, pass.matrix, first_row + task % PANEL_VECTORS * VECTOR, column);
      sums[own] = add_slice(sums[own], block, rows, column, depth);
    }
  }

  // The sums move down in each round, since an index that is not constant would keep them out of registers.
  for (U32 use = 0; use < count; ++use) {
    for (U32 own = 0; own < OWN_TASKS; ++own) {
      IN(part_sums).of_task[own * GROUP + LOCAL_ID] = sums[own].of_use[0];
      UNROLL for (U32 next = 1; next < kFewUses; ++next) sums[own].of_use[next - 1] = sums[own].of_use[next];
    }
    BARRIER();
    FOR_TASKS(row, kPanelRows) {
      float total = 0;
      UNROLL for (U32 part = 0; part < kSumParts; ++part) {
        total += LOCAL_LANE(IN(part_sums).of_task[part * PANEL_VECTORS + row / VECTOR], row % VECTOR);
      }
      store_product(pass, use_at(all, first + use), first_row + row, total);
    }
    BARRIER();
  }
}

KERNEL_WITH(matvec, PRODUCT_OPERANDS) {
  NEW_LOCAL(PartSums, part_sums);
  const Batching all = batching_of(args.routing, args.a, data_of(d, args.d));
  const Batch batch = own_batch(args, all, true, c, fault);
  const U32 panel = GROUP_ID % args.count;
  // Another expert may span one panel more.
  const U32 rounds = panel < panel_count(matrix_in(args.b, batch.matrix)) ? ceil_div(batch.count, kFewUses) : 0;
  for (U32 turn = 0; turn < rounds * PASS_COUNT; ++turn) {
    const Pass pass = PASS(turn / rounds, batch.matrix);
    const U32 done = turn % rounds * kFewUses;
    multiply_panel(part_sums, pass, panel_row(pass.matrix, panel), all, data_of(a, args.a), batch.first + done,
                   smaller(batch.count - done, kFewUses));
  }
}
