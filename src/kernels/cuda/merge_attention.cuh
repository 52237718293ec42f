// Merges the partial results of the jobs in attention_plan.cuh into the operand c, and applies the sinks. A
// block takes one head of one token.
#pragma once

#include "kernels/cuda/attention_plan.cuh"

DEVICE void merge_attention(const Parameters& p) {
  const Plan plan(p);
  const U32 size = p.args.c.shape[3];
  const U32 token = blockIdx.x / p.args.a.shape[2];
  const U32 head = blockIdx.x % p.args.a.shape[2];
  const U32 parts = plan.parts[token].count;
  const float* first = partial_result(p, plan, token, head, 0);
  const U32 pitch = p.args.a.shape[2] * (size + 2);

  const float sink = is_present(p, kSinks)
                         ? start_of<const float>(p, kSinks)[head * view_at(p, kSinks).strides[3]]
                         : -INFINITY;
  float max_score = fmaxf(sink, -FLT_MAX);
  for (U32 part = SUBGROUP_LANE; part < parts; part += kWarp)
    max_score = fmaxf(max_score, first[part * pitch + size]);
  max_score = lane_max(max_score);
  for (U32 column = threadIdx.x; column < size; column += kTiledThreads) {
    float exp_sum = __expf(sink - max_score);
    float value = 0;
#pragma unroll 4
    for (U32 part = 0; part < parts; ++part) {
      const float* own = first + part * pitch;
      const float share = __expf(own[size] - max_score);
      exp_sum = fmaf(own[size + 1], share, exp_sum);
      value = fmaf(own[column], share, value);
    }
    start_of<float>(p, kC)[blockIdx.x * size + column] = exp_sum != 0 ? value / exp_sum : value;
  }
}
