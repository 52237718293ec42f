// Applies a function to each value of a. `mode` is a kUnary....
#include "kernels/gpu/combine.cl"

DEVICE float unary_function(U32 mode, float x) {
  if (mode == kUnaryExp) return exp(x);
  if (mode == kUnarySigmoid) return sigmoid(x);
  if (mode == kUnarySquaredRelu) return x < 0 ? 0 : x * x;
  if (mode == kUnarySignedSqrt) return x < 0 ? -sqrt(-x) : sqrt(x);
  if (mode == kUnaryGeluErf) return 0.5F * x * erfc(-0.70710678F * x);
  return softplus(x);
}

KERNEL(unary) {
  const Chunk chunk = chunk_of(args.result, GROUP_ID, kRowChunk);
  const Pointer x = row_of(a, args.a, chunk.row);
  FOR_TASKS(task, chunk.size) {
    const U32 column = chunk.first + task;
    store_float(whole_row(result, args.result, chunk.row), column,
                unary_function(args.mode, load_float(x, column * args.a.strides[3])));
  }
}
