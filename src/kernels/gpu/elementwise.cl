// `mode` is a kMode.... b has a's shape, through its strides; without b, its values are `number`.
#include "kernels/gpu/combine.cl"

DEVICE float combined(U32 mode, float x, float y, float slope, float limit) {
  if (mode == kModeAdd) return x + y;
  if (mode == kModeMul || mode == kModeScale) return x * y;
  if (mode == kModeDiv) return x / y;
  if (mode == kModeMaximum) return x >= y || isnan(y) ? x : y;
  if (mode == kModeSoftCap) return limit * tanh(x / limit);
  return gated(mode, x, y, slope, limit);
}

KERNEL(elementwise) {
  const Chunk chunk = chunk_of(args.result, GROUP_ID, kRowChunk);
  const Pointer xs = row_of(a, args.a, chunk.row);
  const U32 in_b = is_given(args.b) ? row_start(args.b, chunk.row) : 0;
  FOR_TASKS(task, chunk.size) {
    const U32 column = chunk.first + task;
    const float x = load_float(xs, column * args.a.strides[3]);
    const float y = is_given(args.b) ? load_float(data_of(b, args.b), in_b + column * args.b.strides[3]) : args.number;
    store_float(whole_row(result, args.result, chunk.row), column, combined(args.mode, x, y, args.slope, args.limit));
  }
}
