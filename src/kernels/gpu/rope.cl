// Rotates a by the positions b and the frequencies c. `mode` is 1 if pairs are adjacent. A group takes
// some heads of one token, which share their angles.
#include "kernels/gpu/views.cl"

KERNEL(rope) {
  const U32 heads = args.a.shape[2];
  const U32 size = args.a.shape[3];
  const U32 pairs = args.c.shape[3];
  const U32 token = GROUP_ID / ceil_div(heads, kRopeHeads);
  const U32 first_head = GROUP_ID % ceil_div(heads, kRopeHeads) * kRopeHeads;
  const U32 last_head = smaller(first_head + kRopeHeads, heads);
  const float position = F32(load_integer(b, args.b, token * args.b.strides[3]));
  const Pointer from = row_of(a, args.a, token * heads);
  const Pointer to = whole_row(result, args.result, token * heads);

  FOR_TASKS(pair, pairs) {
    const float angle = position * load_float(data_of(c, args.c), pair * args.c.strides[3]);
    const float cosine = args.number * cos(angle);
    const float sine = args.number * sin(angle);
    const U32 first = args.mode == 1 ? 2 * pair : pair;
    const U32 second = args.mode == 1 ? first + 1 : first + pairs;
    for (U32 head = first_head; head < last_head; ++head) {
      const float x = load_float(from, head * args.a.strides[2] + first * args.a.strides[3]);
      const float y = load_float(from, head * args.a.strides[2] + second * args.a.strides[3]);
      store_float(to, head * size + first, x * cosine - y * sine);
      store_float(to, head * size + second, x * sine + y * cosine);
    }
  }
  FOR_TASKS(rest, size - 2 * pairs) {
    const U32 i = 2 * pairs + rest;
    for (U32 head = first_head; head < last_head; ++head) {
      store_word(to, head * size + i, load_word(from, head * args.a.strides[2] + i * args.a.strides[3]));
    }
  }
}
