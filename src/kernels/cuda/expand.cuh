// Decodes panels of the matrix b, from its panel number `count` on, for cuBLAS: result[k][n] is value k of
// row n, and zero beyond the rows' end. A thread takes a slice of four rows.
#pragma once

#include "kernels/gpu/decoders.cl"

DEVICE void store_four(U8* start, U32 element, U32 index, Floats x) {
  if (element == kElementF32) {
    *reinterpret_cast<Floats*>(start + sizeof(float) * index) = x;
  } else {
    *reinterpret_cast<Four<U16>*>(start + sizeof(U16) * index) =
        element == kElementF16 ? each([](float one) { return half_of_float(one); }, x)
                               : each([](float one) { return static_cast<U16>(bf16_of(one)); }, x);
  }
}

DEVICE void expand(const Parameters& p) {
  const View& matrix = p.args.b;
  const U32 width = p.args.result.shape[3];
  const U32 task = blockIdx.x * kBlockThreads + threadIdx.x;
  const U32 row = task % (width / 4) * 4;
  const U32 column = task / (width / 4) * kSlice;
  if (column >= matrix.shape[3]) return;
  const U32 first_row = (matrix.first_row / kPanelRows + p.args.count) * kPanelRows;
  const Block block = block_in_panels(buffer_at(p, kB), matrix, first_row + row, column);
  U8* const out = start_of<U8>(p, kResult);
  for (U32 run = 0; run < kSlice; run += 16) {
    const U32 first = column % BLOCK_VALUES + run;
    const Scales with = scales_of(block, first);
    Quad quads[4];
    UNROLL for (U32 i = 0; i < 4; ++i) quads[i] = decode(block, with, first + 4 * i);
    UNROLL for (U32 i = 0; i < 16; ++i) {
      const U32 k = column + run + i;
      store_four(out, p.args.result.element, k * width + row,
                 WHOLE_SLICES || k < matrix.shape[3] ? quads[i / 4].values[i % 4] : Floats(0));
    }
  }
}
