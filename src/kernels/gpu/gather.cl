// result = a converted, or what the indices b choose of it, as the kGather... in `mode` says. Built with a
// decoder for blocks and for panels, and without one for elements.
#include "kernels/gpu/views.cl"
#ifdef BLOCK_VALUES
#include "kernels/gpu/decoders.cl"

DEVICE Block block_of(Pointer base, View view, U32 row, U32 column) {
  if (view.in_panels != 0) return block_in_panels(base, view, view.first_row + row, column);
  const U32 first = row_start(view, row) + column - column % BLOCK_VALUES;
  const Pointer start = BLOCK_BYTES % BLOCK_VALUES == 0 ? advanced(data_of(base, view), first, BLOCK_BYTES / BLOCK_VALUES)
                                                        : advanced(data_of(base, view), first / BLOCK_VALUES, BLOCK_BYTES);
  const Block block = {start, 1, 0};
  return block;
}
#endif

KERNEL(gather) {
  Chunk chunk = chunk_of(args.result, GROUP_ID, kRowChunk);
  const U32 to = chunk.row * args.result.shape[3];
  if (args.mode == kGatherEntries) {
    const U32 entry_rows = row_count(args.result) / args.b.shape[3];
    const U32 entries = row_count(args.a) / entry_rows;
    const I32 index = load_integer(b, args.b, chunk.row / entry_rows * args.b.strides[3]);
    if (U32(index) >= entries) {
      report(fault, args.run, kFaultGather, index, 0, entries);
      return;
    }
    chunk.row = U32(index) * entry_rows + chunk.row % entry_rows;
  } else if (args.mode == kGatherWithin) {
    const I32 index = chosen_index(b, args.b, chunk.row);
    if (U32(index) >= args.a.shape[2]) {
      report(fault, args.run, kFaultGatherWithin, index, 0, args.a.shape[2]);
      return;
    }
    chunk.row = chunk.row / args.b.shape[3] % args.a.shape[1] * args.a.shape[2] + U32(index);
  }
#ifdef BLOCK_VALUES
  FOR_TASKS(task, ceil_div(chunk.size, 4)) {
    const U32 column = chunk.first + 4 * task;
    const Block block = block_of(a, args.a, chunk.row, column);
#if WHOLE_SLICES
    const Quad quad = decode(block, scales_of(block, column % BLOCK_VALUES), column % BLOCK_VALUES);
    UNROLL for (U32 next = 0; next < 4; ++next) {
      store_element(result, args.result, to + column + next, quad.values[next]);
    }
#else
    for (U32 next = 0; next < 4 && column + next < args.result.shape[3]; ++next) {
      store_element(result, args.result, to + column + next, value_of(block, column % BLOCK_VALUES, next));
    }
#endif
  }
#else
  const U32 from = row_start(args.a, chunk.row);
  FOR_TASKS(task, chunk.size) {
    const U32 column = chunk.first + task;
    copy_element(result, args.result, to + column, a, args.a, from + column * args.a.strides[3]);
  }
#endif
}
