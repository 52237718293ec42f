// `mode` is a kMode.... b has a's shape, through its strides; an activation is multiplied by it, if there
// is one.
#include "kernels/gpu/combine.cl"

/// The modes that no product is fused with, and then the rest.
DEVICE float apply(U32 mode, float x, float y, float scale, float limit) {
  if (mode == kModeDiv) return x / y;
  if (mode == kModeMaximum) return x >= y || y != y ? x : y;
  if (mode == kModeSoftCap) return limit * tanh(x / limit);
  if (mode != kModeClampedGated) return combine(mode, x, y);
  const float gate = x > limit ? limit : x;
  const float up = y > limit ? limit : y < -limit ? -limit : y;
  return gate / (1 + exp(-scale * gate)) * (up + 1);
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
    const float x = floats_in(a, args.a)[in_a + column * args.a.strides[3]];
    out[column] = apply(args.mode, x, y, args.number, args.factor);
  }
}
