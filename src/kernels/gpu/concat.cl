// Joins each row of a and the same row of b.
#include "kernels/gpu/views.cl"

KERNEL(concat) {
  const Chunk chunk = chunk_of(args.result, GROUP_ID, kRowChunk);
  const Pointer first = row_of(a, args.a, chunk.row);
  const Pointer second = row_of(b, args.b, chunk.row);
  const U32 border = args.a.shape[3];
  FOR_TASKS(task, chunk.size) {
    const U32 column = chunk.first + task;
    store_word(whole_row(result, args.result, chunk.row), column,
               column < border ? load_word(first, column * args.a.strides[3])
                               : load_word(second, (column - border) * args.b.strides[3]));
  }
}
