// result[b] = a. A group takes a chunk of the entries whose index leaves one remainder, and goes through
// them in order, so that the last of a repeated index wins.
#include "kernels/gpu/views.cl"

/// Value `index` of Q8_0, from the floats of its block, which lie `stride` apart.
DEVICE void store_coded(Pointer base, View view, U32 index, Pointer floats, U32 stride) {
  U32 top = 0;  // Compared as integers, NaN is the largest magnitude, and so reaches the scale.
  for (U32 i = 0; i < CODED_VALUES; ++i) top = larger(top, load_word(floats, i * stride) & 0x7FFFFFFFU);
  const float scale = FLOAT_OF_BITS(top) / 127;
  const U32 place = index % CODED_VALUES;
  const float code = round(load_float(floats, place * stride) * (scale != 0 ? 1 / scale : 0));
  const Pointer block = coded_block(base, view, index);
  store_byte(block, 2 + place, U32(I32(fmin(fmax(code, -127.0F), 127.0F))));
  if (place == 0) store_half(block, 0, scale);
}

KERNEL(scatter) {
  const U32 count = args.b.shape[3];
  const U32 shares = smaller(count, kScatterShares);
  const U32 entry_rows = row_count(args.a) / count;
  const U32 entries = row_count(args.result) / entry_rows;
  const Chunk chunk = chunk_of(args.a, GROUP_ID / shares, kScatterChunk);
  FOR_TASKS(task, chunk.size) {
    const U32 column = chunk.first + task;
    for (U32 i = 0; i < count; ++i) {
      const I32 index = load_integer(b, args.b, i * args.b.strides[3]);
      if (U32(index) >= entries) {
        report(fault, args.run, kFaultScatter, index, 0, entries);
      } else if (U32(index) % shares == GROUP_ID % shares) {
        const U32 from = row_start(args.a, i * entry_rows + chunk.row) + column * args.a.strides[3];
        const U32 to = (U32(index) * entry_rows + chunk.row) * args.a.shape[3] + column;
        if (args.result.element == kElementQ8_0) {
          const U32 block = from - column % CODED_VALUES * args.a.strides[3];
          store_coded(result, args.result, to, advanced(data_of(a, args.a), block, 4), args.a.strides[3]);
        } else {
          copy_element(result, args.result, to, a, args.a, from);
        }
      }
    }
  }
}
