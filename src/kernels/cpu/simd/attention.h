#pragma once

#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/simd/strips.h"

namespace keel::kernels {

/// Attention over one segment. A tile of query rows, such as the heads of one group, shares each load
/// of the cache.
template <class V>
class Attention {
  using F = Floats<V>;
  static constexpr int kTileRows = V::kAttentionRows;
  static constexpr int kStrip = 2 * V::kLanes;
  static_assert(sizeof(float) * kTileRows * kSegmentSlots <= kAttentionScratchBytes);

 public:
  static void attend(const AttentionWork& work) {
    for (std::int64_t first = 0; first < work.row_count;) {
      // Even tiles: 8 rows run faster as 4 and 4 than as 6 and 2.
      const std::int64_t left = work.row_count - first;
      const std::int64_t tiles = (left + kTileRows - 1) / kTileRows;
      const std::int64_t count = (left + tiles - 1) / tiles;
      with_constant<kTileRows>(count, [&](auto rows) { attend_tile<rows()>(work, work.rows + first); });
      first += count;
    }
  }

 private:
  /// out[row][column, column + kStrip) (+)= the sum over i in [begin, end), in order, of
  /// left[row][i] * strip[i].
  template <int Rows, bool Accumulate, class Strip>
  KEEL_INLINE static void multiply(const float* const* left, const Strip& strip, std::int64_t begin,
                                   std::int64_t end, float* const* out, std::int64_t column) {
    F sums[Rows][2];
    KEEL_UNROLL for (int r = 0; r < Rows; ++r) {
      sums[r][0] = Accumulate ? load_vector<F>(out[r] + column) : F{};
      sums[r][1] = Accumulate ? load_vector<F>(out[r] + column + V::kLanes) : F{};
    }
    strip.for_each(begin, end, [&](std::int64_t i, F low, F high) KEEL_LAMBDA {
      KEEL_UNROLL for (int r = 0; r < Rows; ++r) {
        const F factor = splat<F>(left[r][i]);
        sums[r][0] = V::fma(factor, low, sums[r][0]);
        sums[r][1] = V::fma(factor, high, sums[r][1]);
      }
    });
    KEEL_UNROLL for (int r = 0; r < Rows; ++r) {
      store_vector(out[r] + column, sums[r][0]);
      store_vector(out[r] + column + V::kLanes, sums[r][1]);
    }
  }

  /// Replaces a row's scores by their weights.
  static void soften(AttentionRow& row, float* scores) {
    const int first = row.begin - row.begin % V::kLanes;
    const int last = (row.end + V::kLanes - 1) / V::kLanes * V::kLanes;
    for (int i = first; i < row.begin; ++i) scores[i] = -__builtin_inff();
    for (int i = row.end; i < last; ++i) scores[i] = -__builtin_inff();
    F max = splat<F>(-__FLT_MAX__);
    for (int i = first; i < last; i += V::kLanes) max = larger(load_vector<F>(scores + i), max);
    max = max_lanes<V>(max);
    F sum{};
    for (int i = first; i < last; i += V::kLanes) {
      const F weights = decay<V>(load_vector<F>(scores + i) - max);
      store_vector(scores + i, weights);
      sum += weights;
    }
    row.max = max[0];
    row.sum = sum_lanes<V>(sum)[0];
  }

  template <int Rows>
  static void score(const AttentionWork& work, const float* const* queries, int begin, int end,
                    float* const* scores) {
    const CacheSegment keys = work.keys;
    with_strip<V, SegmentLayout::Kind::kKeys>(keys.dtype, [&]<class Strip>(std::type_identity<Strip>) {
      for (std::int64_t slot = begin - begin % kStrip; slot < end; slot += kStrip)
        multiply<Rows, false>(queries, Strip(keys.data, keys.head_size, slot), 0, keys.head_size, scores,
                              slot);
    });
  }

  template <int Rows>
  [[gnu::noinline]] static void mix_values(const AttentionWork& work, const float* const* weights, int begin,
                                           int end, float* const* accumulators) {
    if (begin >= end) return;
    const CacheSegment values = work.values;
    with_strip<V, SegmentLayout::Kind::kValues>(values.dtype, [&]<class Strip>(std::type_identity<Strip>) {
      for (std::int64_t column = 0; column < values.head_size; column += kStrip)
        multiply<Rows, true>(weights, Strip(values.data, values.head_size, column), begin, end, accumulators,
                             column);
    });
  }

  template <int Rows>
  static void attend_tile(const AttentionWork& work, AttentionRow* rows) {
    const float* queries[Rows];
    float* scores[Rows];
    float* accumulators[Rows];
    int any_begin = kSegmentSlots;
    int any_end = 0;
    int all_begin = 0;
    int all_end = kSegmentSlots;
    for (int r = 0; r < Rows; ++r) {
      queries[r] = rows[r].query;
      scores[r] = reinterpret_cast<float*>(work.scratch) + std::ptrdiff_t{r} * kSegmentSlots;
      accumulators[r] = rows[r].accumulator;
      any_begin = smaller(any_begin, rows[r].begin);
      any_end = larger(any_end, rows[r].end);
      all_begin = larger(all_begin, rows[r].begin);
      all_end = smaller(all_end, rows[r].end);
    }
    all_end = larger(all_begin, all_end);

    score<Rows>(work, queries, any_begin, any_end, scores);

    // A slot that a row does not see may hold NaN, so even a zero weight must not touch it. The tile
    // takes the slots that all its rows see, and each row takes its others alone, still in order.
    const auto mix_bytes =
        static_cast<std::size_t>((work.values.head_size + kStrip - 1) / kStrip) * 2 * sizeof(F);
    for (int r = 0; r < Rows; ++r) {
      soften(rows[r], scores[r]);
      std::memset(accumulators[r], 0, mix_bytes);
      mix_values<1>(work, scores + r, rows[r].begin, smaller(all_begin, rows[r].end), accumulators + r);
    }
    mix_values<Rows>(work, scores, all_begin, all_end, accumulators);
    for (int r = 0; r < Rows; ++r) mix_values<1>(work, scores + r, all_end, rows[r].end, accumulators + r);
  }
};

}  // namespace keel::kernels
