// Attention on tensor cores, for the tiled jobs of attention_plan.cuh. A block takes queries that share their
// keys, 16 for each crew of warps, and goes through the slots a tile at a time. Each warp of a crew takes its
// own share of a key and of a value. Queries and weights are each the sum of two F16 numbers, which is nearly
// F32.
#pragma once

#include "kernels/cuda/cache_tile.cuh"

constexpr float kHighWeight = 0x1p14F;  // Keeps small weights within F16's range. It cancels at the end.

/// The first operand of `multiply_halves`, and what rounding it has left over.
struct Fragment {
  U32 high[4];
  U32 low[4];

  DEVICE void set(U32 which, float x, float y) {
    const SplitPair pair(x, y);
    high[which] = pair.high;
    low[which] = pair.low;
  }
  DEVICE void add_product(float (&sums)[4], U32 b0, U32 b1) const {
    multiply_halves(sums, low, b0, b1);
    multiply_halves(sums, high, b0, b1);
  }
};

/// One of the two queries of which four neighbouring lanes each hold a quarter.
struct Query {
  U32 token;
  U32 begin;
  U32 end;
  float scale;
  float max_score;
  float exp_sum;  ///< Of this lane's slots.
};

/// What a block takes.
struct TiledJob {
  AttentionJob part;
  U32 group;
  U32 family;
  U32 first_query;  ///< Counted by token, and then by head.
};

template <class Shape>
DEVICE U32 query_number(const TiledJob& job, U32 which) {
  return job.first_query + SUBGROUP_ID / Shape::kCrew * 16 + which * 8 + SUBGROUP_LANE / 4;
}

template <class Shape>
DEVICE Query load_query(const Parameters& p, const TiledJob& job, U32 which,
                        Fragment (&fragments)[Shape::kOwnKeyRuns / 2]) {
  const View& q = p.args.a;
  const U32 number = query_number<Shape>(job, which);
  const U32 token = job.part.first_token + number / job.family;
  const bool live = number / job.family < job.part.tokens;
  const float* row = start_of<const float>(p, kA) + token * q.strides[1] +
                     (job.group * job.family + number % job.family) * q.strides[2];
  float own[Shape::kOwnKeyRuns][2];
  U32 largest = 0;
  UNROLL for (U32 i = 0; i < 2 * Shape::kOwnKeyRuns; ++i) {
    const U32 column =
        (SUBGROUP_ID % Shape::kCrew * Shape::kOwnKeyRuns + i / 2) * 8 + threadIdx.x % 4 * 2 + i % 2;
    own[i / 2][i % 2] = live && column < q.shape[3] ? row[column * q.strides[3]] : 0;
    largest = larger(largest, magnitude_bits(own[i / 2][i % 2]));
  }
  const HalfScale scale(lane_max(largest, 1, 4));
  UNROLL for (U32 i = 0; i < Shape::kOwnKeyRuns; ++i) fragments[i / 2].set(
      i % 2 * 2 + which, own[i][0] * scale.up, own[i][1] * scale.up);
  const Range range = live ? range_in(p, token) : Range{};
  return {token, range.begin, smaller(range.end, job.part.end), p.args.number * scale.down, -FLT_MAX, 0};
}

/// The scores of the crew's queries for each row of the tile. The whole block must call it.
template <class Shape>
DEVICE void score_tile(Tile<Shape>& tile, bool is_wanted, const Fragment (&fragments)[Shape::kOwnKeyRuns / 2],
                       const Query (&queries)[2], float (&scores)[Shape::kRows / 8][4]) {
  const U32 lane = SUBGROUP_LANE;
  const U32 member = SUBGROUP_ID % Shape::kCrew;
  if (is_wanted) {
    UNROLL for (U32 run = 0; run < Shape::kOwnKeyRuns; run += 2) {
      UNROLL for (U32 step = 0; step < Shape::kRows / 8; step += 2) {
        U32 loaded[4];
        load_matrices<false>(
            loaded,
            &tile.keys[8 * (step + lane / 16) + lane % 8][member * Shape::kOwnKeyRuns + run + lane / 8 % 2]);
        UNROLL for (U32 i = 0; i < 2; ++i) fragments[run / 2].add_product(scores[step + i], loaded[2 * i],
                                                                          loaded[2 * i + 1]);
      }
    }
  }
  UNROLL for (U32 i = 0; i < Shape::kRows / 2; ++i) scores[i / 4][i % 4] *= queries[i % 4 / 2].scale;
  if constexpr (Shape::kCrew > 1) {
    UNROLL for (U32 step = 0; step < Shape::kRows / 8; ++step) tile.scores[SUBGROUP_ID][step][lane] =
        load_lanes(scores[step]);
    __syncthreads();
    UNROLL for (U32 step = 0; step < Shape::kRows / 8; ++step) {
      Floats sum = 0;
      UNROLL for (U32 other = 0; other < Shape::kCrew; ++other) sum +=
          tile.scores[SUBGROUP_ID - member + other][step][lane];
      UNROLL for (U32 i = 0; i < 4; ++i) scores[step][i] = sum.lane[i];
    }
  }
}

/// Turns one query's scores into weights, and returns the share that its earlier sums keep.
template <U32 Steps>
DEVICE float weigh_tile(const Parameters& p, Query& query, U32 which, U32 first, float (&scores)[Steps][4]) {
  const bool has_planes = has_two_planes(p);
  float max_score = query.max_score;
  UNROLL for (U32 i = 0; i < 2 * Steps; ++i) {
    const U32 slot = first + i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
    float& score = scores[i / 2][2 * which + i % 2];
    if (has_planes && i < Steps) score += scores[(i / 2 + Steps / 2) % Steps][2 * which + i % 2];
    const bool is_seen = slot >= query.begin && slot < query.end && (i < Steps || !has_planes);
    score = is_seen ? score + mask_in(p, query.token, slot - query.begin) : -INFINITY;
    max_score = fmaxf(max_score, score);
  }
  max_score = lane_max(max_score, 1, 4);
  const float rescale = __expf(query.max_score - max_score);
  query.max_score = max_score;
  query.exp_sum *= rescale;
  UNROLL for (U32 i = 0; i < 2 * Steps; ++i) {
    float& score = scores[i / 2][2 * which + i % 2];
    score = __expf(score - max_score) * kHighWeight;
    query.exp_sum += score;
    if (has_planes && i >= Steps) score = scores[(i / 2 + Steps / 2) % Steps][2 * which + i % 2];
  }
  return rescale;
}

template <class Shape>
DEVICE void add_tile_values(const Tile<Shape>& tile, const float (&weights)[Shape::kRows / 8][4],
                            float (&accumulators)[Shape::kOwnValueRuns][4]) {
  const U32 lane = SUBGROUP_LANE;
  const U32 first_run = SUBGROUP_ID % Shape::kCrew * Shape::kOwnValueRuns;
  UNROLL for (U32 step = 0; step < Shape::kRows / 8; step += 2) {
    Fragment fragment;
    UNROLL for (U32 i = 0; i < 4; ++i)
        fragment.set(i, weights[step + i / 2][i % 2 * 2], weights[step + i / 2][i % 2 * 2 + 1]);
    UNROLL for (U32 run = 0; run < Shape::kOwnValueRuns; run += 2) {
      U32 loaded[4];
      load_matrices<true>(loaded, &tile.values[8 * step + lane % 16][first_run + run + lane / 16]);
      UNROLL for (U32 i = 0; i < 2; ++i)
          fragment.add_product(accumulators[run + i], loaded[2 * i], loaded[2 * i + 1]);
    }
  }
}

template <class Shape>
DEVICE void store_query(const Parameters& p, const TiledJob& job, U32 which, const Query& query,
                        const float (&accumulators)[Shape::kOwnValueRuns][4]) {
  const float exp_sum = lane_sum(query.exp_sum, 1, 4);
  const U32 number = query_number<Shape>(job, which);
  if (number / job.family >= job.part.tokens) return;
  const U32 size = p.args.c.shape[3];
  const U32 first_run = SUBGROUP_ID % Shape::kCrew * Shape::kOwnValueRuns;
  float* out =
      partial_result(p, Plan(p), query.token, job.group * job.family + number % job.family, job.part.part);
  if (first_run == 0 && threadIdx.x % 4 == 0) {
    out[size] = query.max_score;
    out[size + 1] = exp_sum / kHighWeight;
  }
  UNROLL for (U32 i = 0; i < 2 * Shape::kOwnValueRuns; ++i) {
    const U32 column = (first_run + i / 2) * 8 + threadIdx.x % 4 * 2 + i % 2;
    if (column < size) out[column] = accumulators[i / 2][2 * which + i % 2] / kHighWeight;
  }
}

template <class Shape>
DEVICE void tiled_attention(const Parameters& p) {
  const Plan plan(p);
  const U32 family = p.args.a.shape[2] / p.args.b.shape[2];
  const U32 batches = ceil_div(family, Shape::kQueries);
  const U32 number = blockIdx.x / batches / p.args.b.shape[2];
  if (number >= plan.header->tiled_jobs) return;
  // Later tokens see more, so their blocks start first.
  const TiledJob job{plan.tiled[plan.header->tiled_jobs - 1 - number],
                     blockIdx.x / batches % p.args.b.shape[2], family,
                     blockIdx.x % batches * Shape::kQueries};

  auto& tile = shared_memory<Tile<Shape>>();
  Fragment fragments[Shape::kOwnKeyRuns / 2];
  Query queries[2] = {load_query<Shape>(p, job, 0, fragments), load_query<Shape>(p, job, 1, fragments)};
  float accumulators[Shape::kOwnValueRuns][4] = {};
  const U32 slots = has_two_planes(p) ? Shape::kRows / 2 : Shape::kRows;
  for (U32 first = job.part.begin; first < job.part.end; first += slots) {
    __syncthreads();
    if (has_two_planes(p)) {
      load_tile<Shape, true>(p, job.group, first, job.part.end, tile);
    } else {
      load_tile<Shape, false>(p, job.group, first, job.part.end, tile);
    }
    __syncthreads();
    const auto sees = [&](const Query& query) { return first < query.end && query.begin < first + slots; };
    const bool is_wanted = __any_sync(~0U, sees(queries[0]) || sees(queries[1])) != 0;
    float scores[Shape::kRows / 8][4] = {};
    score_tile(tile, is_wanted, fragments, queries, scores);
    if (!is_wanted) continue;
    UNROLL for (U32 which = 0; which < 2; ++which) {
      const float rescale = weigh_tile(p, queries[which], which, first, scores);
      UNROLL for (U32 i = 0; i < 2 * Shape::kOwnValueRuns; ++i) accumulators[i / 2][2 * which + i % 2] *=
          rescale;
    }
    add_tile_values(tile, scores, accumulators);
  }
  UNROLL for (U32 which = 0; which < 2; ++which)
      store_query<Shape>(p, job, which, queries[which], accumulators);
}
