// The uses of a product, in batches that share their matrix. A kernel reads a matrix once for each batch.
//
// The uses are numbered as the result's rows. They also have *positions*, which are sorted by matrix. Each matrix's
// first position is a multiple of kFewUses, so some positions have no use.
#ifndef KEEL_BATCHES_CL
#define KEEL_BATCHES_CL
#include "kernels/gpu/views.cl"

// The words of the table that group_uses.cl makes. After this header come a Batch for each batch, the use at each
// position, and the position of each use.
CONSTANT(kBatchCount, 0);
CONSTANT(kUsesStart, 1);
CONSTANT(kPositionsStart, 2);
CONSTANT(kBatchesStart, 3);

STRUCT(Batch) {
  U32 matrix;
  U32 first;  ///< A position.
  U32 count;  ///< Up to kBatchUses. It is 0 after the last batch.
};

STRUCT(Batching) {
  Routing routing;
  U32 tokens;
  U32 sharing;    ///< How many consecutive uses take the same row of x.
  Pointer table;  ///< For kMatrixByChoice.
};

DEVICE Batching batching_of(Routing routing, View x, Pointer table) {
  const bool is_routed = routing.kind != kOneMatrix;
  const Batching batching = {routing, is_routed ? x.shape[1] : row_count(x), is_routed ? routing.uses / x.shape[2] : 1, table};
  return batching;
}

/// A single token's choices need no table: each use is a batch, like each head of that token.
DEVICE bool has_table(Batching all) { return all.routing.kind == kMatrixByChoice && all.tokens > 1; }
DEVICE U32 padded_uses(U32 count) { return ceil_div(count, kFewUses) * kFewUses; }

/// A choice that is no matrix is reported, and taken as the first.
DEVICE U32 chosen_matrix(Routing routing, Pointer choices, View view, U32 use, Pointer fault, U32 run) {
  if (routing.kind != kMatrixByChoice) return use % routing.uses;
  const I32 choice = chosen_index(choices, view, use);
  if (U32(choice) < routing.matrices) return U32(choice);
  report(fault, run, kFaultExpert, choice, 0, routing.matrices);
  return 0;
}

/// For a single token's choices, `matrix` is the use, which `chosen_matrix` then takes.
DEVICE Batch batch_of(Batching all, U32 number) {
  Batch batch = {0, 0, 0};
  if (!has_table(all)) {
    const U32 first_token = number / all.routing.uses * kBatchUses;
    batch.matrix = number % all.routing.uses;
    batch.first = batch.matrix * padded_uses(all.tokens) + first_token;
    batch.count = smaller(all.tokens - first_token, kBatchUses);
  } else if (number < load_word(all.table, kBatchCount)) {
    batch.matrix = load_word(all.table, kBatchesStart + 3 * number);
    batch.first = load_word(all.table, kBatchesStart + 3 * number + 1);
    batch.count = load_word(all.table, kBatchesStart + 3 * number + 2);
  }
  return batch;
}

DEVICE U32 use_at(Batching all, U32 position) {
  if (all.routing.kind == kOneMatrix) return position;
  if (has_table(all)) return load_word(all.table, load_word(all.table, kUsesStart) + position);
  return position % padded_uses(all.tokens) * all.routing.uses + position / padded_uses(all.tokens);
}

DEVICE U32 position_of(Batching all, U32 use) {
  if (has_table(all)) return load_word(all.table, load_word(all.table, kPositionsStart) + use);
  return use % all.routing.uses * padded_uses(all.tokens) + use / all.routing.uses;
}

/// One of the matrices of weights in panels.
DEVICE View matrix_in(View weights, U32 matrix) {
  weights.first_row += matrix * weights.strides[1];
  return weights;
}
/// How many panels hold rows of a matrix.
DEVICE U32 panel_count(View matrix) { return ceil_div(matrix.first_row % kPanelRows + matrix.shape[2], kPanelRows); }
/// The first row of one of those panels, counted from the start of the buffer.
DEVICE U32 panel_row(View matrix, U32 panel) { return (matrix.first_row / kPanelRows + panel) * kPanelRows; }

#endif
