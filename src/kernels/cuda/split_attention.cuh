// Attention for the split jobs of attention_plan.cuh, each of which is one token. A block takes up to
// kAttentionHeads heads that share their keys. `mode` neighbouring lanes, a crew, hold eight values each of
// one slot. Each crew keeps its own softmax over the slots that it takes, and the block adds them up at the
// end.
#pragma once

#include "kernels/cuda/cache_runs.cuh"

constexpr U32 kSlotsAtOnce = 4;  // For each crew, so that several loads are under way.

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name.
#define FOR_LIVE_HEADS(h) UNROLL for (U32 h = 0; h < kAttentionHeads; ++h) if (h < job.heads)

struct SplitJob {
  U32 token;
  U32 range_begin;
  U32 group;
  U32 first_head;
  U32 heads;
  U32 crew_lanes;
  U32 column;  ///< Of this lane's eight values.
};

struct CrewSoftmax {
  float max_scores[kAttentionHeads];
  float exp_sums[kAttentionHeads];
  float accumulators[kAttentionHeads][8];
};

DEVICE void add_slots(const Parameters& p, const SplitJob& job, const float (&queries)[kAttentionHeads][8],
                      U32 first, U32 end, CrewSoftmax& own) {
  const U32 crews = kBlockThreads / job.crew_lanes;
  Words keys[kSlotsAtOnce];
  Words values[kSlotsAtOnce];
  float masks[kSlotsAtOnce];
  UNROLL for (U32 s = 0; s < kSlotsAtOnce; ++s) {
    const U32 slot = first + s * crews;
    const U32 stored = slot < end ? stored_slot(paging_in(p), slot) : 0;
    keys[s] = load_cached(p, kB, stored, job.group, job.column, slot < end);
    values[s] = load_cached(p, kC, stored, job.group, job.column, slot < end);
    masks[s] = slot < end ? mask_in(p, job.token, slot - job.range_begin) : 0;
  }
  Eight key_values[kSlotsAtOnce];
  Eight value_values[kSlotsAtOnce];
  UNROLL for (U32 s = 0; s < kSlotsAtOnce; ++s) {
    key_values[s] = values_of(keys[s], is_coded(p, kB));
    value_values[s] = values_of(values[s], is_coded(p, kC));
  }
  FOR_LIVE_HEADS(h) {
    float scores[kSlotsAtOnce];
    float max_score = own.max_scores[h];
    UNROLL for (U32 s = 0; s < kSlotsAtOnce; ++s) {
      float dot = 0;
      UNROLL for (U32 i = 0; i < 8; ++i) dot = fmaf(queries[h][i], key_values[s].values[i], dot);
      dot = lane_sum(dot, 1, job.crew_lanes);
      scores[s] = first + s * crews < end ? dot * p.args.number + masks[s] : -INFINITY;
      max_score = fmaxf(max_score, scores[s]);
    }
    const float rescale = __expf(own.max_scores[h] - max_score);
    own.max_scores[h] = max_score;
    own.exp_sums[h] *= rescale;
    UNROLL for (float& accumulator : own.accumulators[h]) accumulator *= rescale;
    UNROLL for (U32 s = 0; s < kSlotsAtOnce; ++s) {
      const float weight = __expf(scores[s] - max_score);
      own.exp_sums[h] += weight;
      UNROLL for (U32 i = 0; i < 8; ++i) own.accumulators[h][i] =
          fmaf(weight, value_values[s].values[i], own.accumulators[h][i]);
    }
  }
}

DEVICE void store_part(const Parameters& p, const SplitJob& job, U32 part, const CrewSoftmax& own) {
  struct Memory {
    float max_scores[kAttentionHeads][kBlockWarps];
    float exp_sums[kAttentionHeads][kBlockWarps];
    float accumulators[kAttentionHeads][kBlockWarps][kLargestSplitHead];
  };
  auto& shared = shared_memory<Memory>();
  const U32 lane = SUBGROUP_LANE;
  __syncthreads();
  FOR_LIVE_HEADS(h) {
    const float max_score = lane_max(own.max_scores[h], job.crew_lanes);
    const float rescale = __expf(own.max_scores[h] - max_score);
    const float exp_sum = lane_sum(own.exp_sums[h] * rescale, job.crew_lanes);
    if (lane == 0) {
      shared.max_scores[h][SUBGROUP_ID] = max_score;
      shared.exp_sums[h][SUBGROUP_ID] = exp_sum;
    }
    UNROLL for (U32 i = 0; i < 8; ++i) {
      const float accumulator = lane_sum(own.accumulators[h][i] * rescale, job.crew_lanes);
      if (lane < job.crew_lanes) shared.accumulators[h][SUBGROUP_ID][job.column + i] = accumulator;
    }
  }
  __syncthreads();
  const U32 size = p.args.c.shape[3];
  FOR_TASKS(task, job.heads * size) {
    const U32 h = task / size;
    const U32 i = task % size;
    float max_score = -FLT_MAX;
    UNROLL for (const float of_warp : shared.max_scores[h]) max_score = fmaxf(max_score, of_warp);
    float exp_sum = 0;
    float accumulator = 0;
    UNROLL for (U32 warp = 0; warp < kBlockWarps; ++warp) {
      const float rescale = __expf(shared.max_scores[h][warp] - max_score);
      exp_sum = fmaf(shared.exp_sums[h][warp], rescale, exp_sum);
      accumulator = fmaf(shared.accumulators[h][warp][i], rescale, accumulator);
    }
    float* out = partial_result(p, Plan(p), job.token, job.first_head + h, part);
    out[i] = accumulator;
    if (i != 0) continue;
    out[size] = max_score;
    out[size + 1] = exp_sum;
  }
}

DEVICE void attend_part(const Parameters& p, const SplitJob& job, const AttentionJob& part) {
  float queries[kAttentionHeads][8] = {};
  CrewSoftmax own{};
  const View& q = p.args.a;
  FOR_LIVE_HEADS(h) {
    own.max_scores[h] = -FLT_MAX;
    if (job.column >= q.shape[3]) continue;
    const float* row =
        start_of<const float>(p, kA) + job.token * q.strides[1] + (job.first_head + h) * q.strides[2];
    UNROLL for (U32 i = 0; i < 8; ++i) queries[h][i] = row[(job.column + i) * q.strides[3]];
  }
  for (U32 first = part.begin; first < part.end; first += kSlotsAtOnce * kBlockThreads / job.crew_lanes)
    add_slots(p, job, queries, first + threadIdx.x / job.crew_lanes, part.end, own);
  store_part(p, job, part.part, own);
}

DEVICE void split_attention(const Parameters& p) {
  const Plan plan(p);
  const U32 family = p.args.a.shape[2] / p.args.b.shape[2];
  const U32 batches = ceil_div(family, kAttentionHeads);
  const U32 job_blocks = p.args.b.shape[2] * batches;
  SplitJob job{.group = blockIdx.x % job_blocks / batches,
               .crew_lanes = p.args.mode,
               .column = threadIdx.x % p.args.mode * 8};
  job.first_head = job.group * family + blockIdx.x % batches * kAttentionHeads;
  job.heads = smaller((job.group + 1) * family - job.first_head, kAttentionHeads);
  for (U32 number = blockIdx.x / job_blocks; number < plan.header->split_jobs;
       number += gridDim.x / job_blocks) {
    const AttentionJob part = plan.split[number];
    job.token = part.first_token;
    job.range_begin = range_in(p, job.token).begin;
    attend_part(p, job, part);
  }
}
