// The product for large batches; see product.cl. A group takes kTileRows rows, and decodes each slice of them once, into
// local memory. The slices are summed in the order of matvec.cl, so both give the same bits.
#include "kernels/gpu/product.cl"

#define ACROSS (kTileRows / VECTOR)
#define OWN_TASKS (ACROSS * (kBatchUses / kFewUses) / GROUP)  // A task is VECTOR rows by kFewUses uses.
#define FOR_OWN(own, t) UNROLL for (U32 own = 0; own < OWN_TASKS; ++own) UNROLL for (U32 t = 0; t < kFewUses; ++t)

STRUCT(Tiles) {
  Floats weights[kSlice][ACROSS];
  float x[kSlice][kBatchUses];
};
DECLARE_LOCAL(Tiles, tiles)

DEVICE void load_weights(LOCAL(Tiles) tiles, Pass pass, U32 tile_row, U32 column) {
  FOR_TASKS(task, ACROSS * kSlice / 4) {
    const U32 i = task / ACROSS * 4;
    const Quad quad = tile_weights(pass, tile_row, task % ACROSS * VECTOR, column + i);
    UNROLL for (U32 next = 0; next < 4; ++next) IN(tiles).weights[i + next][task % ACROSS] = quad.values[next];
  }
}

/// Fills whole tasks' worth of uses, with zeros where there is no value.
DEVICE void load_uses(LOCAL(Tiles) tiles, Batching all, Batch batch, Pointer x, U32 depth, U32 column) {
  const U32 uses = padded_uses(batch.count);
  FOR_TASKS(task, uses * (kSlice / 16)) {
    const U32 use = task % uses;
    const U32 first = task / uses * 16;
    const U32 start = use < batch.count ? use_at(all, batch.first + use) / all.sharing * depth : 0;
    UNROLL for (U32 i = 0; i < 16; ++i) {
      const bool is_value = use < batch.count && column + first + i < depth;
      IN(tiles).x[first + i][use] = is_value ? load_float(x, start + column + first + i) : 0;
    }
  }
}

DEVICE void multiply_tile(LOCAL(Tiles) tiles, Pass pass, U32 tile_row, Batching all, Batch batch, Pointer x) {
  const U32 depth = pass.matrix.shape[3];
  Floats sums[OWN_TASKS][kFewUses];
  Floats totals[OWN_TASKS][kFewUses];
  FOR_OWN(own, t) sums[own][t] = totals[own][t] = FLOATS(0);

  U32 column = 0;
  for (U32 left = ceil_div(depth, kSlice); left > 0; --left) {
    load_weights(tiles, pass, tile_row, column);
    load_uses(tiles, all, batch, x, depth, column);
    BARRIER();
    UNROLL for (U32 own = 0; own < OWN_TASKS; ++own) {
      const U32 task = own * GROUP + LOCAL_ID;
      const U32 use = task / ACROSS * kFewUses;
      for (U32 i = 0; use < batch.count && i < kSlice; ++i) {
        const Floats weights = IN(tiles).weights[i][task % ACROSS];
        UNROLL for (U32 t = 0; t < kFewUses; ++t) {
          sums[own][t] = MULTIPLY_ADD(weights, FLOATS(IN(tiles).x[i][use + t]), sums[own][t]);
        }
      }
    }
    column += kSumParts * kSlice;
    if (column >= depth) {  // On to the next part.
      column = column % (kSumParts * kSlice) + kSlice;
      FOR_OWN(own, t) {
        totals[own][t] += sums[own][t];
        sums[own][t] = FLOATS(0);
      }
    }
    BARRIER();
  }

  // The totals leave through local memory, so that neighbouring work-items store neighbouring rows.
  for (U32 done = 0; done < batch.count; done += kSlice) {
    FOR_OWN(own, t) {
      const U32 task = own * GROUP + LOCAL_ID;
      const U32 use = task / ACROSS * kFewUses + t - done;
      if (use < kSlice) IN(tiles).weights[use][task % ACROSS] = totals[own][t];
    }
    BARRIER();
    FOR_TASKS(task, smaller(batch.count - done, kSlice) * kTileRows) {
      const U32 use = task / kTileRows;
      const U32 row = task % kTileRows;
      store_product(pass, use_at(all, batch.first + done + use), tile_row + row,
                    LOCAL_LANE(IN(tiles).weights[use][row / VECTOR], row % VECTOR));
    }
    BARRIER();
  }
}

KERNEL_WITH(matmul, PRODUCT_OPERANDS) {
  NEW_LOCAL(Tiles, tiles);
  const Batching all = batching_of(args.routing, args.a, data_of(d, args.d));
  const Batch batch = own_batch(args, all, false, c, fault);
  const U32 panel = GROUP_ID % args.count * (kTileRows / kPanelRows);
  const U32 passes = batch.count != 0 && panel < panel_count(matrix_in(args.b, batch.matrix)) ? PASS_COUNT : 0;
  for (U32 number = 0; number < passes; ++number) {
    const Pass pass = PASS(number, batch.matrix);
    multiply_tile(tiles, pass, panel_row(pass.matrix, panel), all, batch, data_of(a, args.a));
  }
}
