// Moves any run of a matrix's canonical bytes from a to result, one of which is in panels. A task is one
// block of one row. No byte outside the run is touched, on either side.
#include "kernels/gpu/views.cl"

KERNEL(rearrange) {
  const Rearrangement bytes = args.bytes;
  const U32 blocks = ceil_div(bytes.row_bytes, bytes.block_bytes);
  const U32 words_end = bytes.head_bytes + (bytes.block_bytes & ~3U);
  const bool packing = args.result.in_panels != 0;
  const Pointer panels = packing ? data_of(result, args.result) : data_of(a, args.a);
  const Pointer canonical = packing ? data_of(a, args.a) : data_of(result, args.result);

  FOR_TASKS(task, kRearrangedBlocks) {
    const U32 number = bytes.begin / bytes.block_bytes + GROUP_ID * kRearrangedBlocks + task;
    const U32 later_rows = number / blocks;
    const U32 row = bytes.first_row + later_rows;
    const U32 start = number % blocks * bytes.block_bytes;
    const U32 end = row == bytes.last_row ? bytes.end : bytes.row_bytes;
    if (row > bytes.last_row || start >= end) continue;
    // The block's bytes [low, high) are in the run, and `first` is where the one at `low` is.
    const U32 low = later_rows == 0 && start < bytes.begin ? bytes.begin - start : 0;
    const U32 high = smaller(end - start, bytes.block_bytes);
    const Pointer first = later_rows == 0 ? advanced(canonical, start + low - bytes.begin, 1)
        : advanced(advanced(canonical, later_rows - 1, bytes.pitch), bytes.pitch - bytes.begin + start, 1);
    const Pointer block = advanced(panels, row / kPanelRows * blocks + number % blocks, bytes.block_bytes * kPanelRows);

    U32 width = 0;
    for (U32 at = 0; at < high; at += width) {
      width = at < bytes.head_bytes || at >= words_end ? bytes.block_bytes % 4 : 4;
      const U32 piece = at * kPanelRows + row % kPanelRows * width;
      if (packing && width == 4 && at >= low && at + 4 <= high) {
        store_word(block, piece / 4, unaligned_word(first, at - low));
        continue;
      }
      for (U32 i = larger(at, low); i < smaller(at + width, high); ++i) {
        if (packing) {
          store_byte(block, piece + i - at, load_byte(first, i - low));
        } else {
          store_byte(first, i - low, load_byte(block, piece + i - at));
        }
      }
    }
  }
}
