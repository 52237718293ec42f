// Sorts the uses by the matrices that a chooses, into the table that batches.cl reads. `count` is where the table's
// uses start, and `share` where its positions do. There is one group. `cursors` has a word for each matrix.
//
// The order of a matrix's uses depends on timing, but no result depends on that order.
#include "kernels/gpu/batches.cl"

/// Of the run of matrices that each work-item takes.
STRUCT(Totals) {
  U32 positions[GROUP];
  U32 batches[GROUP];
};
DECLARE_LOCAL(Totals, totals)

KERNEL_WITH(group_uses, EXTRA(cursors)) {
  NEW_LOCAL(Totals, totals);
  const Pointer table = data_of(result, args.result);
  const Pointer counts = data_of(cursors, cursors_view);
  const U32 uses = args.a.shape[2] * args.a.shape[3];
  const U32 matrices = args.routing.matrices;
  FOR_TASKS(matrix, matrices) store_word(counts, matrix, 0);
  GLOBAL_BARRIER();
  FOR_TASKS(use, uses) increment_word(counts, chosen_matrix(args.routing, a, args.a, use, fault, args.run));
  GLOBAL_BARRIER();

  const U32 begin = smaller(LOCAL_ID * ceil_div(matrices, GROUP), matrices);
  const U32 end = smaller(begin + ceil_div(matrices, GROUP), matrices);
  U32 position = 0;
  U32 batch = 0;
  for (U32 matrix = begin; matrix < end; ++matrix) {
    position += padded_uses(load_word(counts, matrix));
    batch += ceil_div(load_word(counts, matrix), kBatchUses);
  }
  IN(totals).positions[LOCAL_ID] = position;
  IN(totals).batches[LOCAL_ID] = batch;
  BARRIER();

  position = 0;
  batch = 0;
  for (U32 item = 0; item < LOCAL_ID; ++item) {
    position += IN(totals).positions[item];
    batch += IN(totals).batches[item];
  }
  for (U32 matrix = begin; matrix < end; ++matrix) {
    const U32 count = load_word(counts, matrix);
    for (U32 done = 0; done < count; done += kBatchUses, ++batch) {
      store_word(table, kBatchesStart + 3 * batch, matrix);
      store_word(table, kBatchesStart + 3 * batch + 1, position + done);
      store_word(table, kBatchesStart + 3 * batch + 2, smaller(count - done, kBatchUses));
    }
    store_word(counts, matrix, position);
    position += padded_uses(count);
  }
  if (LOCAL_ID == GROUP - 1) {
    store_word(table, kBatchCount, batch);
    store_word(table, kUsesStart, args.count);
    store_word(table, kPositionsStart, args.share);
  }
  GLOBAL_BARRIER();

  FOR_TASKS(use, uses) {
    const U32 own = increment_word(counts, chosen_matrix(args.routing, a, args.a, use, fault, args.run));
    store_word(table, args.count + own, use);
    store_word(table, args.share + use, own);
  }
}
