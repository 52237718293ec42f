#pragma once

#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/simd/vectors.h"

namespace keel::kernels {

/// The kernels of KernelTable that carry a state from token to token.
template <class V>
class Recurrent {
  using F = Floats<V>;

 public:
  static void convolve(const ConvolutionWork& work) {
    const std::int64_t size = work.size;
    for (std::int64_t i = 0; i < size; i += V::kLanes) {
      const std::int64_t count = size - i;
      F sum = load_first<V>(work.filters + i, count) * load_first<V>(work.from + i, count);
      for (std::int64_t tap = 1; tap < work.taps; ++tap) {
        const F input = load_first<V>(tap + 1 < work.taps ? work.from + tap * size + i : work.x + i, count);
        sum = V::fma(load_first<V>(work.filters + tap * size + i, count), input, sum);
        store_first<V>(work.to + (tap - 1) * size + i, input, count);
      }
      store_first<V>(work.out + i, sum, count);
    }
  }

  /// No column of the state depends on another. So a strip of columns goes through all the tokens, and lies
  /// between them where it fits the L1 cache. Without the correction, this is the selective scan.
  template <bool Corrects>
  static void scan(const DeltaRuleWork& work) {
    const std::int64_t size = work.value_size;
    const Strip scratch{work.scratch, kStripColumns, work.scratch, kStripColumns};
    for (std::int64_t column = 0; column < size; column += kStripColumns) {
      const std::int64_t count = smaller(kStripColumns, size - column);
      // The first token reads the state where it lies, unless it reads it twice, and the last one writes it.
      const bool copies_in = Corrects || count < kStripColumns;
      const bool copies_out = count < kStripColumns;
      for (std::int64_t row = 0; copies_in && row < work.key_size; ++row) {
        if (column == 0) fetch_row(work, row);
        load_strip(work.from + row * size + column, count, work.scratch + row * kStripColumns);
      }
      for (std::int64_t i = 0; i < work.token_count; ++i) {
        Strip strip = scratch;
        if (i == 0 && !copies_in) strip = {work.from + column, size, strip.to, strip.to_stride};
        if (i + 1 == work.token_count && !copies_out)
          strip = {strip.from, strip.from_stride, work.to + column, size};
        update_strip<Corrects>(work, strip, work.tokens[i], column, count);
      }
      for (std::int64_t row = 0; copies_out && row < work.key_size; ++row)
        store_strip(work.scratch + row * kStripColumns, count, work.to + row * size + column);
    }
  }

 private:
  static constexpr int kStripVectors = 4;
  static constexpr std::int64_t kStripColumns = std::int64_t{kStripVectors} * V::kLanes;
  static_assert(kStripColumns <= kMostStripColumns);

  /// Where a token reads and writes the rows of a strip.
  struct Strip {
    const float* from;
    std::int64_t from_stride;
    float* to;
    std::int64_t to_stride;
  };

  /// The first strip brings in whole rows, so that memory is read in order.
  KEEL_INLINE static void fetch_row(const DeltaRuleWork& work, std::int64_t row) {
    constexpr std::int64_t kRowsAhead = 4;
    const std::size_t bytes = static_cast<std::size_t>(work.value_size) * sizeof(float);
    const std::size_t offset = static_cast<std::size_t>(row + kRowsAhead) * bytes;
    prefetch<Cache::kL2>(reinterpret_cast<const std::byte*>(work.from), offset, bytes);
    if (work.to != work.from)
      prefetch<Cache::kL2>(reinterpret_cast<const std::byte*>(work.to), offset, bytes);
  }

  /// The rest of the strip's row becomes zero.
  KEEL_INLINE static void load_strip(const float* source, std::int64_t count, float* strip) {
    if (count < kStripColumns) std::memset(strip, 0, kStripColumns * sizeof(float));
    store_strip(source, count, strip);
  }

  KEEL_INLINE static void store_strip(const float* strip, std::int64_t count, float* destination) {
    if (count < kStripColumns) {
      std::memcpy(destination, strip, static_cast<std::size_t>(count) * sizeof(float));
      return;
    }
    KEEL_UNROLL for (std::int64_t i = 0; i < kStripColumns; i += V::kLanes) {
      store_vector(destination + i, load_vector<F>(strip + i));
    }
  }

  KEEL_INLINE static void add_row(F (&sums)[kStripVectors], const float* row, float factor) {
    KEEL_UNROLL for (std::int64_t i = 0; i < kStripVectors; ++i) {
      sums[i] = V::fma(load_vector<F>(row + i * V::kLanes), splat<F>(factor), sums[i]);
    }
  }

  template <bool Corrects>
  static void update_strip(const DeltaRuleWork& work, const Strip strip, const DeltaRuleToken& token,
                           std::int64_t column, std::int64_t count) {
    const std::int64_t rows = work.key_size;
    const float* const key = token.key;
    const float* const query = token.query;
    const F decay = splat<F>(token.decay);

    // What the state recalls for the key. Even and odd rows have sums of their own, to hide the latency.
    F even[kStripVectors] = {};
    F odd[kStripVectors] = {};
    for (std::int64_t row = 0; Corrects && row + 1 < rows; row += 2) {
      add_row(even, strip.from + row * strip.from_stride, key[row]);
      add_row(odd, strip.from + (row + 1) * strip.from_stride, key[row + 1]);
    }
    if (Corrects && rows % 2 == 1) add_row(even, strip.from + (rows - 1) * strip.from_stride, key[rows - 1]);

    float values[kStripColumns];
    load_strip(token.value + column, count, values);
    F delta[kStripVectors];
    KEEL_UNROLL for (std::int64_t i = 0; i < kStripVectors; ++i) {
      const F value = load_vector<F>(values + i * V::kLanes);
      delta[i] = (Corrects ? V::fma(even[i] + odd[i], -decay, value) : value) * token.beta;
    }

    F out[kStripVectors] = {};
    for (std::int64_t row = 0; row < rows; ++row) {
      if (!Corrects && strip.from == work.from) fetch_row(work, row);
      const F k = splat<F>(key[row]);
      const F q = splat<F>(query[row]);
      KEEL_UNROLL for (std::int64_t i = 0; i < kStripVectors; ++i) {
        const F old = load_vector<F>(strip.from + row * strip.from_stride + i * V::kLanes);
        const F updated = V::fma(k, delta[i], old * decay);
        store_vector(strip.to + row * strip.to_stride + i * V::kLanes, updated);
        out[i] = V::fma(q, updated, out[i]);
      }
    }
    KEEL_UNROLL for (std::int64_t i = 0; i < kStripVectors; ++i) {
      store_vector(values + i * V::kLanes, out[i] * work.scale);
    }
    store_strip(values, count, token.out + column);
  }
};

}  // namespace keel::kernels
