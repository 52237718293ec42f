// Applies a function to each value of a. `mode` is a kUnary....
#include "kernels/gpu/views.cl"

DEVICE float unary_function(U32 mode, float x) {
  if (mode == kUnaryExp) return exp(x);
  if (mode == kUnarySigmoid) return 1 / (1 + exp(-x));
  if (mode == kUnarySquaredRelu) return x < 0 ? 0 : x * x;
  if (mode == kUnarySignedSqrt) return x < 0 ? -sqrt(-x) : sqrt(x);
  if (mode == kUnaryGeluErf) return 0.5F * x * erfc(-0.70710678F * x);
  return fmax(x, 0.0F) + log1p(exp(-fabs(x)));
}

KERNEL(unary) {
  const Chunk chunk = chunk_of(args.result, GROUP_ID, kRowChunk);
  GLOBAL const float* in = floats_in(a, args.a) + row_start(args.a, chunk.row);
  GLOBAL float* out = floats_out(result, args.result) + chunk.row * args.result.shape[3];
  FOR_TASKS(task, chunk.size) {
    const U32 column = chunk.first + task;
    out[column] = unary_function(args.mode, in[column * args.a.strides[3]]);
  }
}
