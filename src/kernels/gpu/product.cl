// What matvec.cl and matmul.cl share. They multiply the contiguous rows of a by the weights b in panels; c holds the
// choices of experts, and d the table of batches. `count` groups take each batch.
//
// `mode` is kModeAdd, and then result = (product + bias) * factor + residual. Or it is the activation with which that
// product gates a second one, with the weights `up`. A group then makes two passes.
#ifndef KEEL_PRODUCT_CL
#define KEEL_PRODUCT_CL
#include "kernels/gpu/batches.cl"
#include "kernels/gpu/combine.cl"
#include "kernels/gpu/decoders.cl"

#define PRODUCT_OPERANDS EXTRA(up) EXTRA(bias) EXTRA(up_bias) EXTRA(residual)

/// One matrix, and what is done with its products.
STRUCT(Pass) {
  Pointer weights;
  View matrix;
  Pointer bias;
  bool has_bias;
  Pointer residual;
  bool has_residual;
  Pointer to;
  U32 mode;
  float factor;
  float slope;
  float limit;
};

DEVICE Pass pass_of(Arguments with, U32 number, U32 matrix, Pointer to, Pointer weights, View view, Pointer biases,
                    View bias_view, Pointer residuals, View residual_view) {
  const Pass pass = {weights,
                     matrix_in(view, matrix),
                     advanced(data_of(biases, bias_view), is_given(bias_view) ? matrix * view.shape[2] : 0, 4),
                     is_given(bias_view),
                     data_of(residuals, residual_view),
                     is_given(residual_view),
                     data_of(to, with.result),
                     number == 0 ? kModeAdd : with.mode,
                     with.factor,
                     with.slope,
                     with.limit};
  return pass;
}
/// These two are for a kernel's body.
#define PASS_COUNT (args.mode == kModeAdd ? 1 : 2)
#define PASS(number, matrix)                                                                              \
  ((number) == 0 ? pass_of(args, 0, matrix, result, b, args.b, bias, bias_view, residual, residual_view) \
                 : pass_of(args, 1, matrix, result, up, up_view, up_bias, up_bias_view, residual, residual_view))

/// The batch of this group, which is empty unless the batch is of the size that the kernel is for.
DEVICE Batch own_batch(Arguments with, Batching all, bool is_for_few, Pointer choices, Pointer faults) {
  Batch batch = batch_of(all, GROUP_ID / with.count);
  if (!has_table(all)) batch.matrix = chosen_matrix(all.routing, choices, with.c, batch.matrix, faults, with.run);
  const bool is_few = all.tokens <= with.few_rows || (has_table(all) && batch.count <= with.few_rows);
  if (is_few != is_for_few) batch.count = 0;
  return batch;
}

/// Four columns of the VECTOR rows from `row` on, in the tile that starts at `tile_row`. Beyond the matrix's last column they are
/// zeros, and beyond its last row they are any rows.
DEVICE Quad tile_weights(Pass pass, U32 tile_row, U32 row, U32 column) {
  const bool is_row = tile_row + row < pass.matrix.first_row + pass.matrix.shape[2];
  const Block block = block_in_panels(pass.weights, pass.matrix, is_row ? tile_row + row : tile_row, column);
  Quad quad = decode(block, scales_of(block, column % BLOCK_VALUES), column % BLOCK_VALUES);
  UNROLL for (U32 next = 0; next < 4; ++next) {
    if (WHOLE_SLICES == 0 && column + next >= pass.matrix.shape[3]) quad.values[next] = FLOATS(0);
  }
  return quad;
}

/// `row` counts from the start of the buffer. Does nothing for a row that is not the matrix's. In both passes, the same
/// work-item must store the same product.
DEVICE void store_product(Pass pass, U32 use, U32 row, float product) {
  const U32 own_row = row - pass.matrix.first_row;  // Wraps around before the first row.
  if (own_row >= pass.matrix.shape[2]) return;
  const U32 index = use * pass.matrix.shape[2] + own_row;
  if (pass.has_bias) product += load_float(pass.bias, own_row);
  if (pass.mode != kModeAdd) {
    product = gated(pass.mode, load_float(pass.to, index), product, pass.slope, pass.limit);
  } else {
    product *= pass.factor;
    if (pass.has_residual) product += load_float(pass.residual, index);
  }
  store_float(pass.to, index, product);
}

#endif
