// Moves any run of a matrix's canonical bytes from a to result, one of which is in panels. A task is one
// block of one row. No byte outside the run is touched, on either side.
#include "kernels/gpu/views.cl"

KERNEL(rearrange) {
  const struct Rearrangement bytes = args.bytes;
  const U32 blocks = (U32)((bytes.row_bytes + bytes.block_bytes - 1) / bytes.block_bytes);
  const U32 first =
      (U32)(bytes.begin / bytes.row_bytes * blocks + bytes.begin % bytes.row_bytes / bytes.block_bytes);
  const U32 words_end = bytes.head_bytes + (bytes.block_bytes & ~3U);
  const bool packing = args.result.in_panels;

  FOR_TASKS(task, kRearrangedBlocks) {
    const U32 number = first + GROUP_ID * kRearrangedBlocks + task;
    const U32 row = number / blocks;
    const U64 in_row = (U64)(number % blocks) * bytes.block_bytes;
    const U64 start = row * bytes.row_bytes + in_row;
    if (start >= bytes.end) continue;
    // The block's bytes [low, high) are in the run.
    const U32 low = number == first ? (U32)(bytes.begin - start) : 0;
    const U64 left =
        bytes.end - start < bytes.row_bytes - in_row ? bytes.end - start : bytes.row_bytes - in_row;
    const U32 high = left < bytes.block_bytes ? (U32)left : bytes.block_bytes;
    const U64 canonical = row * bytes.pitch + in_row - bytes.begin;
    const U64 panel = ((U64)(row / kPanelRows) * blocks * bytes.block_bytes + in_row) * kPanelRows;

    for (U32 at = 0, width = 0; at < high; at += width) {
      width = at < bytes.head_bytes || at >= words_end ? bytes.block_bytes % 4 : 4;
      const U64 interleaved = panel + at * kPanelRows + row % kPanelRows * width;
      const U64 from = args.a.offset + (packing ? canonical + at : interleaved);
      const U64 to = args.result.offset + (packing ? interleaved : canonical + at);
      if (width == 4 && at >= low && at + 4 <= high) {
        UNROLL for (U32 i = 0; i < 4; ++i) result[to + i] = a[from + i];
      } else {
        for (U32 i = 0; i < width; ++i) {
          if (at + i >= low && at + i < high) result[to + i] = a[from + i];
        }
      }
    }
  }
}
