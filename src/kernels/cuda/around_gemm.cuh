// What comes before and after cuBLAS in a product of many tokens. d holds a factor for each token.
#pragma once

#include "kernels/cuda/epilogue.cuh"

/// result = a row of x times the norm's weight, converted and padded with zeros. For F16 it is scaled so that
/// it cannot overflow. The token's factor undoes that, and applies the norm.
DEVICE void round_rows(const Parameters& p) {
  struct Memory {
    float squares[kBlockThreads / kWarp];
    U32 tops[kBlockThreads / kWarp];
  };
  auto& shared = shared_memory<Memory>();
  const U32 depth = p.args.a.shape[3];
  const float* x = start_of<const float>(p, kX) + row_start(p.args.a, blockIdx.x);
  const auto weighted = [&](U32 i) {
    return is_present(p, kNormWeight) ? x[i] * start_of<const float>(p, kNormWeight)[i] : x[i];
  };
  float squares = 0;
  U32 top = 0;
  FOR_TASKS(i, depth) {
    squares = fmaf(x[i], x[i], squares);
    top = larger(top, magnitude_bits(weighted(i)));
  }
  squares = lane_sum(squares);
  top = lane_max(top);
  if (SUBGROUP_LANE == 0) {
    shared.squares[SUBGROUP_ID] = squares;
    shared.tops[SUBGROUP_ID] = top;
  }
  __syncthreads();
  squares = 0;
  UNROLL for (U32 warp = 0; warp < SUBGROUP_COUNT; ++warp) {
    squares += shared.squares[warp];
    top = larger(top, shared.tops[warp]);
  }
  const HalfScale scale(p.args.result.element == kElementF16 ? top : __float_as_uint(0x1p14F));
  if (threadIdx.x == 0) start_of<float>(p, kD)[blockIdx.x] = scale.down * norm_factor(p, squares);
  const U32 padded = p.args.result.shape[3];
  FOR_TASKS(i, padded) {
    store_element(buffer_at(p, kResult), p.args.result, blockIdx.x * padded + i,
                  i < depth ? weighted(i) * scale.up : 0);
  }
}

/// The epilogue of the sums in `result`, and with a gate of those in b. Their first column is row `count` of
/// the product, which wraps around if the first panel starts before the matrix.
DEVICE void finish(const Parameters& p) {
  const Chunk chunk = chunk_of(p.args.result, blockIdx.x, kRowChunk);
  const float factor = start_of<const float>(p, kD)[chunk.row];
  FOR_TASKS(task, chunk.size) {
    const U32 column = chunk.first + task;
    const U32 index = chunk.row * p.args.result.shape[3] + column;
    store_product(p, 0, 0, chunk.row, p.args.count + column,
                  start_of<const float>(p, kResult)[index] * factor,
                  is_gated(p) ? start_of<const float>(p, kB)[index] * factor : 0);
  }
}
