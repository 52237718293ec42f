// The product for large batches, on cooperative matrices; see product.cl. It has the tiles of matmul.cl, rounded to F16. `scales`
// comes from row_scales.glsl. The subgroups take the matrices of the result in turn.
#include "kernels/gpu/product.cl"

#define Matrix(type, rows, columns, use) coopmat<type, gl_ScopeSubgroup, rows, columns, use>
#define Sums Matrix(float, kMatrixUses, kMatrixRows, gl_MatrixUseAccumulator)

const uint kPitch = kSlice + 8;  // Puts neighbouring rows into different banks.
const uint kSubgroups = GROUP / kSubgroupSize;
const uint kMatricesAcross = kTileRows / kMatrixRows;
const uint kOwnMatrices = kBatchUses / kMatrixUses * kMatricesAcross / kSubgroups;

shared float16_t weight_tile[kTileRows * kPitch];
shared float16_t x_tile[kBatchUses * kPitch];
shared float product_tile[kBatchUses * kTileRows];
shared uint x_rows[kBatchUses];
shared float x_scales[kBatchUses];

void load_tiles(Pass pass, uint tile_row, uint uses, Pointer x, uint column) {
  const uint depth = pass.matrix.shape[3];
  FOR_TASKS(task, kTileRows / VECTOR * kSlice / 4) {
    const uint row = task % (kTileRows / VECTOR) * VECTOR;
    const uint i = task / (kTileRows / VECTOR) * 4;
    const Quad quad = tile_weights(pass, tile_row, row, column + i);
    UNROLL for (uint j = 0; j < 16; ++j) weight_tile[(row + j / 4) * kPitch + i + j % 4] = float16_t(quad.values[j % 4][j / 4]);
  }
  FOR_TASKS(task, ceil_div(uses, kMatrixUses) * kMatrixUses * kSlice) {
    const uint use = task / kSlice;
    const uint i = task % kSlice;
    const bool is_value = use < uses && column + i < depth;
    x_tile[use * kPitch + i] = float16_t(is_value ? load_float(x, x_rows[use] * depth + column + i) * x_scales[use] : 0);
  }
}

void multiply_tile(Pass pass, uint tile_row, Batching all, Batch batch, Pointer x) {
  Sums sums[kOwnMatrices];
  UNROLL for (uint own = 0; own < kOwnMatrices; ++own) sums[own] = Sums(0);
  for (uint column = 0; column < pass.matrix.shape[3]; column += kSlice) {
    barrier();
    load_tiles(pass, tile_row, batch.count, x, column);
    barrier();
    UNROLL for (uint own = 0; own < kOwnMatrices; ++own) {
      const uint number = own * kSubgroups + gl_SubgroupID;
      const uint use = number / kMatricesAcross * kMatrixUses;
      if (use >= batch.count) continue;
      UNROLL for (uint i = 0; i < kSlice; i += kMatrixDepth) {
        Matrix(float16_t, kMatrixUses, kMatrixDepth, gl_MatrixUseA) xs;
        Matrix(float16_t, kMatrixDepth, kMatrixRows, gl_MatrixUseB) weights;
        coopMatLoad(xs, x_tile, use * kPitch + i, kPitch, gl_CooperativeMatrixLayoutRowMajor);
        coopMatLoad(weights, weight_tile, number % kMatricesAcross * kMatrixRows * kPitch + i, kPitch, gl_CooperativeMatrixLayoutColumnMajor);
        sums[own] = coopMatMulAdd(xs, weights, sums[own]);
      }
    }
  }

  UNROLL for (uint own = 0; own < kOwnMatrices; ++own) {
    const uint number = own * kSubgroups + gl_SubgroupID;
    coopMatStore(sums[own], product_tile, number / kMatricesAcross * kMatrixUses * kTileRows + number % kMatricesAcross * kMatrixRows,
                 kTileRows, gl_CooperativeMatrixLayoutRowMajor);
  }
  barrier();
  FOR_TASKS(task, batch.count * kTileRows) {
    const uint use = task / kTileRows;
    store_product(pass, use_at(all, batch.first + use), tile_row + task % kTileRows, product_tile[task] / x_scales[use]);
  }
}

KERNEL_WITH(cooperative_matmul, PRODUCT_OPERANDS EXTRA(scales)) {
  const Batching all = batching_of(args.routing, args.a, data_of(d, args.d));
  const Batch batch = own_batch(args, all, false, c, fault);
  FOR_TASKS(use, batch.count) {
    x_rows[use] = use_at(all, batch.first + use) / all.sharing;
    x_scales[use] = load_float(data_of(scales, scales_view), x_rows[use]);
  }
  const uint panel = GROUP_ID % args.count * (kTileRows / kPanelRows);
  const uint passes = batch.count != 0 && panel < panel_count(matrix_in(args.b, batch.matrix)) ? PASS_COUNT : 0;
  for (uint number = 0; number < passes; ++number) {
    const Pass pass = PASS(number, batch.matrix);
    multiply_tile(pass, panel_row(pass.matrix, panel), all, batch, data_of(a, args.a));
  }
}
