#pragma once

#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/simd/vectors.h"

namespace keel::kernels {

/// The products with ListedRows. The heads share each load of a row.
template <class V>
class RowProducts {
  using F = Floats<V>;

 public:
  static void dot_rows(const ListedRows& work) {
    with_constant<kListedHeads>(work.heads, [&](auto heads) {
      for (std::int64_t first = 0; first < work.count; first += kTile)
        work.is_f16 ? dot_tile<heads(), std::uint16_t>(work, first) : dot_tile<heads(), float>(work, first);
    });
  }

  static void add_rows(const ListedRows& work) {
    with_constant<kListedHeads>(work.heads, [&](auto heads) {
      for (std::int64_t column = 0; column < work.size; column += kTileColumns)
        work.is_f16 ? add_strip<heads(), std::uint16_t>(work, column)
                    : add_strip<heads(), float>(work, column);
    });
  }

 private:
  static constexpr int kTile = 2;
  static constexpr std::int64_t kTileColumns = std::int64_t{kTile} * V::kLanes;
  static constexpr std::int64_t kRowsAhead = 8;

  /// One vector from `column` on, with zeros beyond the end of the row.
  template <class Element>
  KEEL_INLINE static F load(const void* row, std::int64_t column, std::int64_t size) {
    const Element* source = static_cast<const Element*>(row) + smaller(column, size);
    Element padded[V::kLanes];
    if (column + V::kLanes > size) [[unlikely]] {
      std::memset(padded, 0, sizeof padded);
      std::memcpy(padded, source, static_cast<std::size_t>(size - smaller(column, size)) * sizeof(Element));
      source = padded;
    }
    if constexpr (sizeof(Element) == 2) {
      return V::load_f16(source);
    } else {
      return load_vector<F>(source);
    }
  }

  template <int Heads, class Element>
  static void dot_tile(const ListedRows& work, std::int64_t first) {
    const auto row = [&](std::int64_t i) { return work.rows[smaller(first + i, work.count - 1)]; };
    F sums[Heads][kTile] = {};
    for (std::int64_t column = 0; column < work.size; column += V::kLanes) {
      KEEL_UNROLL for (int i = 0; i < kTile; ++i) {
        prefetch(row(i + kRowsAhead), column * sizeof(Element), 1);
        const F values = load<Element>(row(i), column, work.size);
        KEEL_UNROLL for (int head = 0; head < Heads; ++head) {
          sums[head][i] =
              V::fma(load<float>(work.vectors + head * work.size, column, work.size), values, sums[head][i]);
        }
      }
    }
    KEEL_UNROLL for (int i = 0; i < kTile; ++i) {
      KEEL_UNROLL for (int head = 0; head < Heads; ++head) {
        if (first + i < work.count)
          work.numbers[head * work.stride + first + i] = sum_lanes<V>(sums[head][i])[0];
      }
    }
  }

  template <int Heads, class Element>
  static void add_strip(const ListedRows& work, std::int64_t column) {
    F sums[Heads][kTile] = {};
    for (std::int64_t row = 0; row < work.count; ++row) {
      KEEL_UNROLL for (std::int64_t i = 0; i < kTile; ++i) {
        const F values = load<Element>(work.rows[row], column + i * V::kLanes, work.size);
        KEEL_UNROLL for (int head = 0; head < Heads; ++head) {
          sums[head][i] = V::fma(splat<F>(work.numbers[head * work.stride + row]), values, sums[head][i]);
        }
      }
    }
    KEEL_UNROLL for (int head = 0; head < Heads; ++head) {
      float* vector = work.vectors + head * work.size;
      KEEL_UNROLL for (std::int64_t i = 0; i < kTile; ++i) {
        const std::int64_t at = column + i * V::kLanes;
        if (at < work.size)
          store_first<V>(vector + at, load<float>(vector, at, work.size) + sums[head][i], work.size - at);
      }
    }
  }
};

}  // namespace keel::kernels
