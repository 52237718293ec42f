// Joins each row of a and the same row of b.
#include "kernels/gpu/views.cl"

KERNEL(concat) {
  const Chunk chunk = chunk_of(args.result, GROUP_ID, kRowChunk);
  GLOBAL const float* first = floats_in(a, args.a) + row_start(args.a, chunk.row);
  GLOBAL const float* second = floats_in(b, args.b) + row_start(args.b, chunk.row);
  GLOBAL float* out = floats_out(result, args.result) + chunk.row * args.result.shape[3];
  const U32 border = args.a.shape[3];
  FOR_TASKS(task, chunk.size) {
    const U32 column = chunk.first + task;
    out[column] = column < border ? first[column * args.a.strides[3]] : second[(column - border) * args.b.strides[3]];
  }
}
