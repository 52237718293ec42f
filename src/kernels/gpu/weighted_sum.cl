// Each token's rows of a, times their routing weights b, are summed.
#include "kernels/gpu/views.cl"

KERNEL(weighted_sum) {
  const Chunk chunk = chunk_of(args.result, GROUP_ID, kRowChunk);
  const Pointer x = advanced(data_of(a, args.a), chunk.row * args.a.strides[1], 4);
  const Pointer routing_weights = row_of(b, args.b, chunk.row);
  FOR_TASKS(task, chunk.size) {
    const U32 column = chunk.first + task;
    float sum = 0;
    for (U32 row = 0; row < args.a.shape[2]; ++row) {
      sum += load_float(routing_weights, row * args.b.strides[3]) *
             load_float(x, row * args.a.strides[2] + column * args.a.strides[3]);
    }
    store_float(whole_row(result, args.result, chunk.row), column, sum);
  }
}
