// Each token's rows of a, times their routing weights b, are summed.
#include "kernels/gpu/views.cl"

KERNEL(weighted_sum) {
  const Chunk chunk = chunk_of(args.result, GROUP_ID, kRowChunk);
  GLOBAL const float* x = floats_in(a, args.a) + chunk.row * args.a.strides[1];
  GLOBAL const float* routing_weights = floats_in(b, args.b) + chunk.row * args.b.strides[2];
  FOR_TASKS(task, chunk.size) {
    const U32 column = chunk.first + task;
    float sum = 0;
    for (U32 row = 0; row < args.a.shape[2]; ++row) {
      sum += routing_weights[row * args.b.strides[3]] * x[row * args.a.strides[2] + column * args.a.strides[3]];
    }
    floats_out(result, args.result)[chunk.row * args.result.shape[3] + column] = sum;
  }
}
