// Attention for few tokens, over F16 caches whose heads are whole runs of 16 bytes. It leaves the same parts
// as attention.cl does for merge_parts.cl. Neighbouring lanes, a crew, hold eight values each of one slot.
// Each crew keeps its own softmax over the slots that it takes, and the block adds them up at the end.
#pragma once

#include "kernels/gpu/context_parts.cl"

constexpr U32 kSplitWarps = kBlockThreads / kWarp;
constexpr U32 kSlotsAtOnce = 4;  // For each crew, so that several loads are under way.

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name.
#define FOR_LIVE_HEADS(h) UNROLL for (U32 h = 0; h < kAttentionHeads; ++h) if (h < job.heads)

struct SplitJob {
  U32 token;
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

DEVICE Paging paging_in(const Parameters& p) {
  return paging_of(buffer_at(p, kPageTable), view_at(p, kPageTable), p.args.b, fault_of(p), p.args.run);
}

/// Eight F16 values of a cache, or zeros. `slot` is a stored one.
DEVICE Words load_halves(const Parameters& p, U32 cache, U32 slot, U32 group, U32 column, bool wanted) {
  const View& view = view_at(p, cache);
  if (!wanted || column >= view.shape[3]) return 0;
  return *reinterpret_cast<const Words*>(start_of<const U16>(p, cache) +
                                         (slot * view.strides[1] + group * view.strides[2] + column));
}
DEVICE float half_at(const Words& halves, U32 i) {
  return floats_of_halves(halves.lane[i / 2] >> (i % 2 * 16));
}

DEVICE void add_slots(const Parameters& p, const SplitJob& job, const float (&queries)[kAttentionHeads][8],
                      U32 first, U32 end, CrewSoftmax& own) {
  const U32 crews = kBlockThreads / job.crew_lanes;
  Words keys[kSlotsAtOnce];
  Words values[kSlotsAtOnce];
  UNROLL for (U32 s = 0; s < kSlotsAtOnce; ++s) {
    const U32 slot = first + s * crews;
    const U32 stored = slot < end ? stored_slot(paging_in(p), slot) : 0;
    keys[s] = load_halves(p, kB, stored, job.group, job.column, slot < end);
    values[s] = load_halves(p, kC, stored, job.group, job.column, slot < end);
  }
  FOR_LIVE_HEADS(h) {
    float scores[kSlotsAtOnce];
    float max_score = own.max_scores[h];
    UNROLL for (U32 s = 0; s < kSlotsAtOnce; ++s) {
      float dot = 0;
      UNROLL for (U32 i = 0; i < 8; ++i) dot = fmaf(queries[h][i], half_at(keys[s], i), dot);
      dot = lane_sum(dot, 1, job.crew_lanes);
      scores[s] = first + s * crews < end ? dot * p.args.number : -INFINITY;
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
          fmaf(weight, half_at(values[s], i), own.accumulators[h][i]);
    }
  }
}

DEVICE void store_part(const Parameters& p, const SplitJob& job, U32 part, const CrewSoftmax& own) {
  struct Memory {
    float max_scores[kAttentionHeads][kSplitWarps];
    float exp_sums[kAttentionHeads][kSplitWarps];
    float accumulators[kAttentionHeads][kSplitWarps][kLargestSplitHead];
  };
  auto& shared = shared_memory<Memory>();
  const U32 lane = SUBGROUP_LANE;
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
    UNROLL for (U32 warp = 0; warp < kSplitWarps; ++warp) {
      const float rescale = __expf(shared.max_scores[h][warp] - max_score);
      exp_sum = fmaf(shared.exp_sums[h][warp], rescale, exp_sum);
      accumulator = fmaf(shared.accumulators[h][warp][i], rescale, accumulator);
    }
    const U32 row = job.token * p.args.a.shape[2] + job.first_head + h;
    float* out = start_of<float>(p, kResult) + (row * p.args.mode + part) * (size + 2);
    out[i] = accumulator;
    if (i != 0) continue;
    out[size] = max_score;
    out[size + 1] = exp_sum;
  }
}

DEVICE void split_attention(const Parameters& p) {
  const U32 groups = p.args.b.shape[2];
  const U32 family = p.args.a.shape[2] / groups;
  const U32 batches = ceil_div(family, kAttentionHeads);
  const U32 number = blockIdx.x / p.args.mode;
  const U32 part = blockIdx.x % p.args.mode;
  SplitJob job{number / batches / groups, number / batches % groups};
  job.first_head = job.group * family + number % batches * kAttentionHeads;
  job.heads = smaller((job.group + 1) * family - job.first_head, kAttentionHeads);
  job.crew_lanes = p.args.count;
  job.column = threadIdx.x % job.crew_lanes * 8;
  const Range range =
      range_of(buffer_at(p, kD), p.args.d, job.token, paging_in(p).slots, fault_of(p), p.args.run);
  if (part >= range.parts) return;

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
  const U32 begin = range.begin + part * range.part_size;
  const U32 end = smaller(begin + range.part_size, range.end);
  for (U32 first = begin; first < end; first += kSlotsAtOnce * kBlockThreads / job.crew_lanes)
    add_slots(p, job, queries, first + threadIdx.x / job.crew_lanes, end, own);
  store_part(p, job, part, own);
}
