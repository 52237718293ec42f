// result[b] = a. A group takes a chunk of the entries whose index leaves one remainder, and goes through
// them in order, so that the last of a repeated index wins.
#include "kernels/gpu/views.cl"

KERNEL(scatter) {
  const U32 count = args.b.shape[3];
  const U32 shares = smaller(count, kScatterShares);
  const U32 entry_rows = row_count(args.a) / count;
  const U32 entries = row_count(args.result) / entry_rows;
  const Chunk chunk = chunk_of(args.a, GROUP_ID / shares, kScatterChunk);
  FOR_TASKS(task, chunk.size) {
    const U32 column = chunk.first + task;
    for (U32 i = 0; i < count; ++i) {
      const I32 index = load_integer(b, args.b, i * args.b.strides[3]);
      if ((U32)index >= entries) {
        report(fault, args.run, kFaultScatter, index, 0, entries);
      } else if ((U32)index % shares == GROUP_ID % shares) {
        const U32 in = row_start(args.a, i * entry_rows + chunk.row) + column * args.a.strides[3];
        const U32 out = ((U32)index * entry_rows + chunk.row) * args.a.shape[3] + column;
        store_element(result, args.result, out, floats_in(a, args.a)[in]);
      }
    }
  }
}
