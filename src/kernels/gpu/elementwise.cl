// `mode` is a kMode.... b has a's shape, through its strides; an activation is multiplied by it, if there
// is one.
#include "kernels/gpu/views.cl"

DEVICE float combine(U32 mode, float x, float y) {
  if (mode == kModeAdd) return x + y;
  if (mode == kModeMul || mode == kModeScale) return x * y;
  // GELU too is x times a logistic function: (1 + tanh(u)) / 2 = 1 / (1 + exp(-2u)).
  const float exponent = mode == kModeSilu ? x : 1.5957691216057308F * (x + 0.044715F * x * x * x);
  return x / (1 + exp(-exponent)) * y;
}

KERNEL(elementwise) {
  const Chunk chunk = chunk_of(args.result, GROUP_ID, kRowChunk);
  const bool has_b = args.b.shape[3] != 0;
  const U32 in_a = row_start(args.a, chunk.row);
  const U32 in_b = has_b ? row_start(args.b, chunk.row) : 0;
  GLOBAL float* out = floats_out(result, args.result) + chunk.row * args.result.shape[3];
  FOR_TASKS(task, chunk.size) {
    const U32 column = chunk.first + task;
    const float y = has_b ? floats_in(b, args.b)[in_b + column * args.b.strides[3]] : args.number;
    out[column] = combine(args.mode, floats_in(a, args.a)[in_a + column * args.a.strides[3]], y);
  }
}
