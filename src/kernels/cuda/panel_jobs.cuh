// The panels of a launch's matrices, numbered in a row, and their codes as the integer instructions take
// them.
#pragma once

#include "kernels/cuda/epilogue.cuh"
#include "kernels/gpu/batches.cl"
#include "kernels/gpu/decoders.cl"

constexpr U32 kBlockSlices = BLOCK_VALUES / kSlice;

struct Panel {
  U32 matrix;   ///< kMostMatrices after the last panel.
  U32 own_row;  ///< Its first row, counted in the expert's matrix. It may wrap around.
  Pointer start;
};

/// A job is one panel. With a gate it is the same panel of both matrices, and `pass` says which.
DEVICE Panel panel_of(const Parameters& p, U32 expert, U32 job, U32 pass) {
  for (U32 matrix = pass; matrix < (is_gated(p) ? pass + 1 : kMostMatrices); ++matrix) {
    const View view = matrix_in(view_at(p, kMatrix + matrix), expert);
    if (job < panel_count(view)) {
      const U32 row = panel_row(view, job);
      return {matrix, row - view.first_row,
              block_in_panels(buffer_at(p, kMatrix + matrix), view, row, 0).start};
    }
    job -= panel_count(view);
  }
  return {kMostMatrices, 0, nullptr};
}

/// One of the panel's blocks, for the four rows from `row` on.
DEVICE Block block_of(Panel panel, U32 row, U32 number) {
  return {advanced(panel.start, number, BLOCK_BYTES * kPanelRows), kPanelRows, row};
}

#ifdef LEVEL_TABLE
DEVICE U32 look_up_four(U32 codes, U32 w0, U32 w1, U32 w2, U32 w3) {
  const U32 nibbles = __byte_perm(codes | codes >> 4, 0, 0x20);
  return __byte_perm(__byte_perm(w0, w1, nibbles & 0x7777), __byte_perm(w2, w3, nibbles & 0x7777),
                     0x3210 | (nibbles & 0x8888) >> 1);
}
#endif

#if WHOLE_SLICES
/// The levels of four values of each row, as signed bytes. They still include a ZERO_CODE, unless `Centres`.
template <bool Centres>
DEVICE Words signed_levels(Block block, U32 i) {
  const Words codes = codes_of(block, i);
#if defined(LEVEL_TABLE)
  return each([](U32 four) { return look_up_four(four, LEVEL_TABLE); }, codes);
#elif defined(ZERO_CODE)
  return Centres ? (codes + (128 - ZERO_CODE) * EACH_BYTE) ^ (128 * EACH_BYTE) : codes;
#else
  return codes;
#endif
}
#endif
