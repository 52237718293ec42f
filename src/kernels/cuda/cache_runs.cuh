// Loads eight values at once from a cache of F16 or Q8_0.
#pragma once

#include "kernels/cuda/attention_plan.cuh"
#include "kernels/cuda/eight.cuh"

DEVICE bool is_coded(const Parameters& p, U32 cache) { return view_at(p, cache).element == kElementQ8_0; }

/// Eight F16 values, or else eight codes and then their scale; or zeros. `slot` is a stored one.
DEVICE Words load_cached(const Parameters& p, U32 cache, U32 slot, U32 group, U32 column, bool wanted) {
  const View& view = view_at(p, cache);
  if (!wanted || column >= view.shape[3]) return 0;
  const U32 index = slot * view.strides[1] + group * view.strides[2] + column;
  if (!is_coded(p, cache)) return *reinterpret_cast<const Words*>(start_of<const U16>(p, cache) + index);
  const Pointer block = coded_block(buffer_at(p, cache), view, index);
  const Words codes = load_shorts(block, 1 + column % CODED_VALUES / 2);
  return {codes.lane[0] | codes.lane[1] << 16, codes.lane[2] | codes.lane[3] << 16, load_short(block, 0), 0};
}

DEVICE Eight values_of(const Words& run, bool coded) {
  Eight x;
  if (coded) {
    const float scale = floats_of_halves(run.lane[2]);
    UNROLL for (U32 i = 0; i < 8; ++i) x.values[i] =
        scale * static_cast<float>(static_cast<std::int8_t>(run.lane[i / 4] >> (i % 4 * 8)));
  } else {
    UNROLL for (U32 i = 0; i < 8; ++i) x.values[i] = floats_of_halves(run.lane[i / 2] >> (i % 2 * 16));
  }
  return x;
}
