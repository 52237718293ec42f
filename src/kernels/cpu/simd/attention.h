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
  /// The scratch holds one strip of values, and then the scores of this many rows.
  static constexpr std::int64_t kBatchRows = 96;
  static_assert(sizeof(float) * (kStrip + kBatchRows) * kSegmentSlots <= kAttentionScratchBytes);

 public:
  static void attend(const AttentionWork& work) {
    const bool values_are_keys = work.values.data == work.keys.data;
    for (std::int64_t first = 0; first < work.row_count; first += kBatchRows) {
      AttentionWork batch = work;
      batch.rows += first;
      batch.row_count = smaller(kBatchRows, work.row_count - first);
      for_tiles(batch, [&](auto rows, std::int64_t row) {
        const Tile<rows()> tile(batch, row, values_are_keys ? row : 0);
        weigh(batch, tile);
        if (!values_are_keys) mix(work.values, tile, 0);
      });
      if (values_are_keys) mix_keys(batch);
    }
  }

 private:
  /// Some rows that share each load of the cache.
  template <int Rows>
  struct Tile {
    /// The rows from `first` on. Their scores lie in the scratch from row `place` on.
    KEEL_INLINE Tile(const AttentionWork& work, std::int64_t first, std::int64_t place)
        : rows(work.rows + first) {
      for (int r = 0; r < Rows; ++r) {
        scores[r] = reinterpret_cast<float*>(work.scratch) + (kStrip + place + r) * kSegmentSlots;
        any_begin = smaller(any_begin, rows[r].begin);
        any_end = larger(any_end, rows[r].end);
        all_begin = larger(all_begin, rows[r].begin);
        all_end = smaller(all_end, rows[r].end);
      }
      all_end = larger(all_begin, all_end);
    }

    AttentionRow* rows;
    float* scores[Rows] = {};
    // The slots that any of the rows sees, and those that all of them see.
    int any_begin = kSegmentSlots;
    int any_end = 0;
    int all_begin = 0;
    int all_end = kSegmentSlots;
  };

  /// Calls `body(constant count of rows, first row)`. Tiles are even: 8 rows run faster as 4 and 4 than as 6
  /// and 2. A tile ends where the rows of another text begin, since those share no load.
  template <class Body>
  KEEL_INLINE static void for_tiles(const AttentionWork& work, Body body) {
    for (std::int64_t first = 0; first < work.row_count;) {
      std::int64_t left = 1;
      while (first + left < work.row_count && work.rows[first + left].begin < work.rows[first].end) ++left;
      const std::int64_t tiles = (left + kTileRows - 1) / kTileRows;
      const std::int64_t count = (left + tiles - 1) / tiles;
      with_constant<kTileRows>(count, [&](auto rows) { body(rows, first); });
      first += count;
    }
  }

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

  static void add_mask(const AttentionRow& row, float* scores) {
    int i = row.begin;
    for (; i + V::kLanes <= row.end; i += V::kLanes)
      store_vector(scores + i, load_vector<F>(scores + i) + V::load_f16(row.mask + (i - row.begin)));
    std::uint16_t last[V::kLanes] = {};
    std::memcpy(last, row.mask + (i - row.begin),
                sizeof(std::uint16_t) * static_cast<std::size_t>(row.end - i));
    const F biases = V::load_f16(last);
    for (int lane = 0; i + lane < row.end; ++lane) scores[i + lane] += biases[lane];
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

  /// Leaves the weights in the tile's scores, and zeros in its accumulators.
  template <int Rows>
  [[gnu::noinline]] static void weigh(const AttentionWork& work, const Tile<Rows>& tile) {
    const CacheSegment keys = work.keys;
    const float* queries[Rows];
    for (int r = 0; r < Rows; ++r) queries[r] = tile.rows[r].query;
    with_strip<V, SegmentLayout::Kind::kKeys>(keys.dtype, [&]<class Strip>(std::type_identity<Strip>) {
      for (std::int64_t slot = tile.any_begin - tile.any_begin % kStrip; slot < tile.any_end; slot += kStrip)
        multiply<Rows, false>(queries, Strip(keys.data, keys.head_size, slot), 0, keys.head_size, tile.scores,
                              slot);
    });
    const auto bytes =
        static_cast<std::size_t>((work.values.head_size + kStrip - 1) / kStrip) * 2 * sizeof(F);
    for (int r = 0; r < Rows; ++r) {
      if (tile.rows[r].mask != nullptr) add_mask(tile.rows[r], tile.scores[r]);
      soften(tile.rows[r], tile.scores[r]);
      std::memset(tile.rows[r].accumulator, 0, bytes);
    }
  }

  template <int Rows>
  [[gnu::noinline]] static void mix_values(const CacheSegment& values, const float* const* weights, int begin,
                                           int end, float* const* accumulators) {
    with_strip<V, SegmentLayout::Kind::kValues>(values.dtype, [&]<class Strip>(std::type_identity<Strip>) {
      for (std::int64_t column = 0; column < values.head_size; column += kStrip)
        multiply<Rows, true>(weights, Strip(values.data, values.head_size, column), begin, end, accumulators,
                             column);
    });
  }

  /// Adds the weighted values to the accumulators, from their column `first` on.
  ///
  /// A slot that a row does not see may hold NaN, so even a zero weight must not touch it. The tile takes the
  /// slots that all its rows see, and each row takes its others alone, still in order.
  template <int Rows>
  static void mix(const CacheSegment& values, const Tile<Rows>& tile, std::int64_t first) {
    float* accumulators[Rows];
    const auto mix_alone = [&](int r, int begin, int end) {
      if (begin < end) mix_values<1>(values, tile.scores + r, begin, end, accumulators + r);
    };
    for (int r = 0; r < Rows; ++r) {
      accumulators[r] = tile.rows[r].accumulator + first;
      mix_alone(r, tile.rows[r].begin, smaller(tile.all_begin, tile.rows[r].end));
    }
    mix_values<Rows>(values, tile.scores, tile.all_begin, tile.all_end, accumulators);
    for (int r = 0; r < Rows; ++r) mix_alone(r, tile.all_end, tile.rows[r].end);
  }

  /// Writes kLanes positions of one strip of keys, from `position` on, into a strip of F32 values.
  template <class Strip>
  KEEL_INLINE static void keys_to_values(const Strip& keys, std::int64_t position, std::int64_t size,
                                         float* values) {
    F halves[2][V::kLanes] = {};
    keys.for_each(position, smaller(position + V::kLanes, size),
                  [&](std::int64_t i, F low, F high) KEEL_LAMBDA {
                    halves[0][i - position] = low;
                    halves[1][i - position] = high;
                  });
    for (auto& half : halves) {
      transpose(half);
      KEEL_UNROLL for (const F& slot : half) {
        store_vector(values, slot);
        values += kStrip;
      }
    }
  }

  /// For values that are the start of their keys. Each strip of them is laid out once for all rows.
  static void mix_keys(const AttentionWork& work) {
    int begin = kSegmentSlots;
    int end = 0;
    for (std::int64_t r = 0; r < work.row_count; ++r) {
      begin = smaller(begin, work.rows[r].begin);
      end = larger(end, work.rows[r].end);
    }
    const CacheSegment keys = work.keys;
    for (std::int64_t column = 0; column < work.values.head_size; column += kStrip) {
      with_strip<V, SegmentLayout::Kind::kKeys>(keys.dtype, [&]<class Strip>(std::type_identity<Strip>) {
        for (std::int64_t slot = begin - begin % kStrip; slot < end; slot += kStrip) {
          for (std::int64_t lane = 0; lane < kStrip; lane += V::kLanes) {
            keys_to_values(Strip(keys.data, keys.head_size, slot), column + lane, work.values.head_size,
                           reinterpret_cast<float*>(work.scratch) + slot * kStrip + lane);
          }
        }
      });
      for_tiles(work, [&](auto rows, std::int64_t row) {
        mix({work.scratch, DType::kF32, kStrip}, Tile<rows()>(work, row, row), column);
      });
    }
  }
};

}  // namespace keel::kernels
