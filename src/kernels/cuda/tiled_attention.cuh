// Attention for many tokens on tensor cores, over the caches that split_attention.cuh takes. A block takes
// kTiledRows queries that share their keys, 16 for each warp, and goes through the slots a tile at a time.
// Scores never leave the registers. Queries and weights are each the sum of two F16 numbers, which is nearly
// F32.
#pragma once

#include "kernels/cuda/split_attention.cuh"

constexpr U32 kTileSlots = 32;
constexpr float kHighWeight = 0x1p14F;  // Keeps small weights within F16's range. It cancels at the end.

template <U32 Size>
struct Tile {
  // The spare run puts the rows that `load_matrices` reads at once into different banks.
  Words keys[kTileSlots][Size / 8 + 1];
  Words values[kTileSlots][Size / 8 + 1];
  U32 begins[kTiledThreads / kWarp];
  U32 ends[kTiledThreads / kWarp];
};

/// The first operand of `multiply_tiles`, and what rounding it has left over.
struct Fragment {
  U32 high[2];
  U32 low[2];

  DEVICE void set(U32 which, float x, float y) {
    const U16 x_high = half_of_float(x);
    const U16 y_high = half_of_float(y);
    high[which] = x_high | U32{y_high} << 16;
    low[which] = half_of_float(x - float_of_half(x_high)) | U32{half_of_float(y - float_of_half(y_high))}
                                                                << 16;
  }
  DEVICE void add_product(float (&sums)[4], U32 other) const {
    multiply_tiles(sums, low, other);
    multiply_tiles(sums, high, other);
  }
};

/// One of the two queries of which four neighbouring lanes each hold a quarter.
struct Query {
  U32 begin;
  U32 end;
  float scale;
  float max_score;
  float exp_sum;  ///< Of this lane's slots.
};

/// Counted among those of the block's group. Later tokens see more, so their blocks start first.
DEVICE U32 query_number(const Parameters& p, U32 which) {
  const U32 tile = (gridDim.x - 1 - blockIdx.x) / p.args.b.shape[2];
  return tile * kTiledRows + SUBGROUP_ID * 16 + which * 8 + SUBGROUP_LANE / 4;
}
DEVICE U32 own_group(const Parameters& p) { return blockIdx.x % p.args.b.shape[2]; }
DEVICE U32 family_size(const Parameters& p) { return p.args.a.shape[2] / p.args.b.shape[2]; }

template <U32 Size>
DEVICE Query load_query(const Parameters& p, U32 which, Fragment (&fragments)[Size / 8]) {
  const View& q = p.args.a;
  const U32 token = query_number(p, which) / family_size(p);
  const U32 head = own_group(p) * family_size(p) + query_number(p, which) % family_size(p);
  const bool live = token < q.shape[1];
  const auto value = [&](U32 column) {
    if (!live || column >= q.shape[3]) return 0.0F;
    return start_of<const float>(p, kA)[token * q.strides[1] + head * q.strides[2] + column * q.strides[3]];
  };
  float own[Size / 8][2];
  U32 largest = 0;
  UNROLL for (U32 i = 0; i < Size / 4; ++i) {
    own[i / 2][i % 2] = value(i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2);
    largest = larger(largest, magnitude_bits(own[i / 2][i % 2]));
  }
  const HalfScale scale(lane_max(largest, 1, 4));
  UNROLL for (U32 i = 0; i < Size / 8; ++i) fragments[i].set(which, own[i][0] * scale.up,
                                                             own[i][1] * scale.up);
  Range range{};
  if (live) range = range_of(buffer_at(p, kD), p.args.d, token, paging_in(p).slots, fault_of(p), p.args.run);
  return {range.begin, range.end, p.args.number * scale.down, -FLT_MAX, 0};
}

/// A weight of 0 would not keep a value that is not finite from the queries that do not see it. So such
/// values become 0, and their key NaN: that reaches exactly the queries that see the slot.
template <U32 Size>
DEVICE void load_tile(const Parameters& p, U32 first, U32 end, Tile<Size>& tile) {
  UNROLL for (U32 round = 0; round < kTileSlots * (Size / 8) / kTiledThreads; ++round) {
    const U32 slot = (round * kTiledThreads + threadIdx.x) / (Size / 8);
    const U32 run = threadIdx.x % (Size / 8);
    const U32 stored = first + slot < end ? stored_slot(paging_in(p), first + slot) : 0;
    const Words keys = load_halves(p, kB, stored, own_group(p), 8 * run, first + slot < end);
    const Words values = load_halves(p, kC, stored, own_group(p), 8 * run, first + slot < end);
    U32 carries = 0;
    UNROLL for (const U32 pair : values.lane) carries |= (pair & 0x7C007C00U) + 0x04000400U;
    const bool finite = (carries & 0x80008000U) == 0;
    tile.keys[slot][run] = keys | (finite ? 0U : ~0U);
    tile.values[slot][run] = values & (finite ? ~0U : 0U);
  }
}

/// Turns one query's scores into weights, and returns the share that its earlier sums keep.
DEVICE float weigh_tile(Query& query, U32 which, U32 first, float (&scores)[kTileSlots / 8][4]) {
  float max_score = query.max_score;
  UNROLL for (U32 i = 0; i < kTileSlots / 4; ++i) {
    const U32 slot = first + i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
    float& score = scores[i / 2][2 * which + i % 2];
    score = slot >= query.begin && slot < query.end ? score * query.scale : -INFINITY;
    max_score = fmaxf(max_score, score);
  }
  max_score = lane_max(max_score, 1, 4);
  const float rescale = __expf(query.max_score - max_score);
  query.max_score = max_score;
  query.exp_sum *= rescale;
  UNROLL for (U32 i = 0; i < kTileSlots / 4; ++i) {
    float& score = scores[i / 2][2 * which + i % 2];
    score = __expf(score - max_score) * kHighWeight;
    query.exp_sum += score;
  }
  return rescale;
}

template <U32 Size>
DEVICE void add_tile(const Tile<Size>& tile, U32 first, const Fragment (&fragments)[Size / 8],
                     Query (&queries)[2], float (&accumulators)[Size / 8][4]) {
  const U32 lane = SUBGROUP_LANE;
  U32 loaded[4];
  float scores[kTileSlots / 8][4] = {};
  UNROLL for (U32 run = 0; run < Size / 8; run += 4) {
    UNROLL for (U32 step = 0; step < kTileSlots / 8; ++step) {
      load_matrices<false>(loaded, &tile.keys[8 * step + lane % 8][run + lane / 8]);
      UNROLL for (U32 i = 0; i < 4; ++i) fragments[run + i].add_product(scores[step], loaded[i]);
    }
  }
  UNROLL for (U32 which = 0; which < 2; ++which) {
    const float rescale = weigh_tile(queries[which], which, first, scores);
    UNROLL for (U32 i = 0; i < Size / 4; ++i) accumulators[i / 2][2 * which + i % 2] *= rescale;
  }
  UNROLL for (U32 step = 0; step < kTileSlots / 8; ++step) {
    Fragment weights;
    weights.set(0, scores[step][0], scores[step][1]);
    weights.set(1, scores[step][2], scores[step][3]);
    UNROLL for (U32 run = 0; run < Size / 8; run += 4) {
      load_matrices<true>(loaded, &tile.values[8 * step + lane % 8][run + lane / 8]);
      UNROLL for (U32 i = 0; i < 4; ++i) weights.add_product(accumulators[run + i], loaded[i]);
    }
  }
}

/// `Size` is at least that of a key and of a value.
template <U32 Size>
DEVICE void tiled_attention(const Parameters& p) {
  auto& tile = shared_memory<Tile<Size>>();
  Fragment fragments[Size / 8];
  Query queries[2] = {load_query<Size>(p, 0, fragments), load_query<Size>(p, 1, fragments)};

  U32 begin = ~0U;
  U32 end = 0;
  UNROLL for (const Query& query : queries) {
    begin = query.begin < query.end ? smaller(begin, query.begin) : begin;
    end = query.begin < query.end ? larger(end, query.end) : end;
  }
  begin = ~lane_max(~begin);
  end = lane_max(end);
  if (SUBGROUP_LANE == 0) {
    tile.begins[SUBGROUP_ID] = begin;
    tile.ends[SUBGROUP_ID] = end;
  }
  __syncthreads();
  UNROLL for (U32 warp = 0; warp < kTiledThreads / kWarp; ++warp) {
    begin = smaller(begin, tile.begins[warp]);
    end = larger(end, tile.ends[warp]);
  }

  float accumulators[Size / 8][4] = {};
  for (U32 first = begin; first < end; first += kTileSlots) {
    const auto sees = [&](const Query& query) {
      return first < query.end && query.begin < first + kTileSlots;
    };
    const bool wanted = sees(queries[0]) || sees(queries[1]);
    if (__syncthreads_or(wanted) == 0) continue;  // It lies between two sequences.
    load_tile(p, first, end, tile);
    __syncthreads();
    if (__any_sync(~0U, wanted) != 0) add_tile(tile, first, fragments, queries, accumulators);
  }

  const U32 size = p.args.c.shape[3];
  UNROLL for (U32 which = 0; which < 2; ++which) {
    const float exp_sum = lane_sum(queries[which].exp_sum, 1, 4);
    const float share = exp_sum != 0 ? 1 / exp_sum : 0;
    const U32 token = query_number(p, which) / family_size(p);
    const U32 head = own_group(p) * family_size(p) + query_number(p, which) % family_size(p);
    if (token >= p.args.a.shape[1]) continue;
    float* out = start_of<float>(p, kResult) + (token * p.args.a.shape[2] + head) * p.args.result.shape[3];
    if (p.args.result.shape[3] > size && threadIdx.x % 4 == 0)
      out[size] = log_sum_exp(queries[which].max_score, exp_sum / kHighWeight);
    UNROLL for (U32 i = 0; i < Size / 4; ++i) {
      const U32 column = i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
      if (column < size) out[column] = accumulators[i / 2][2 * which + i % 2] * share;
    }
  }
}
