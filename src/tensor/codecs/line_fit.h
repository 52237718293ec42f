#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <span>

#include "base/byte_order.h"
#include "tensor/half.h"
#include "tensor/traits.h"

// How the encoders choose a scale and a minimum: by weighted least squares, from several starts.

namespace keel {

/// value = scale * code - minimum
struct Line {
  float scale = 0;
  float minimum = 0;
};

/// The values of one sub-block, whose codes lie in [Lowest, Highest].
template <int Size, int Lowest, int Highest>
class SubBlock {
  using Four = float __attribute__((vector_size(16)));
  using Fours = std::array<Four, Size / 4>;

 public:
  /// Takes sub-block `j` of a block. `importance` is null, or has the mean square of each column's
  /// activations.
  ///
  /// Large values count for more, because the columns that meet a model's largest activations tend to have
  /// them. Q6_K holds the output matrix, where that matters most. So unless it knows the activations, it
  /// weighs values by their squares.
  SubBlock(std::span<const float> block, const float* importance, int j) {
    const std::span<const float> values = block.subspan(std::size_t{Size} * j, Size);
    std::memcpy(values_.data(), values.data(), sizeof(values_));
    float squares = 0;
    for (const float value : values) squares += value * value;
    const float typical = std::sqrt(squares / Size);
    if (importance != nullptr) importance += std::size_t{Size} * j;
    const float top = importance != nullptr ? *std::max_element(importance, importance + Size) : 0;
    for (int i = 0; i < Size; ++i) {
      const float size = std::abs(values[i]);
      constexpr float kLeastImportance = 1e-6F;  // No column may be left out of the fit.
      weights_[i / 4][i % 4] = top > 0 ? (importance[i] / top + kLeastImportance) * (2 * typical + size)
                               : Lowest == 0 || typical == 0 ? typical + size
                                                             : size / typical * size;
    }
    low_ = std::ranges::min(values);
    high_ = std::ranges::max(values);
  }

  /// The nearest code for each value, as a float.
  std::array<float, Size> codes(Line line) const {
    return std::bit_cast<std::array<float, Size>>(nearest(line));
  }

  float error(Line line) const {
    const Fours code = nearest(line);
    return weighted([&](int i) {
      const Four miss = line.scale * code[i] - line.minimum - values_[i];
      return miss * miss;
    });
  }

  /// Finds the best line. If the codes start at 0, its minimum is 0 or more. Signed codes have no minimum.
  Line fit() const {
    const float minimum = Lowest == 0 ? std::max(-low_, 0.0F) : 0;
    const float reach = Lowest == 0 ? high_ + minimum : -low_ > high_ ? -low_ : -high_;
    const float steps = Lowest == 0 ? Highest : -Lowest;
    Line best{reach / steps, minimum};
    float least = error(best);
    for (int tenths = -10; tenths <= 10; tenths += 2) {
      const Line line = regress(nearest({reach / (steps + 0.1F * static_cast<float>(tenths)), minimum}));
      if (const float missed = error(line); missed < least) {
        least = missed;
        best = line;
      }
    }
    return best;
  }

 private:
  Fours nearest(Line line) const {
    constexpr float kRounder = 0x1.8p23F;  // Adding it leaves no bits for a fraction.
    const float factor = std::isnormal(line.scale) ? 1 / line.scale : 0;
    const Four lowest = Four{} + float{Lowest};
    const Four highest = Four{} + float{Highest};
    Fours code;
    for (int i = 0; i < Size / 4; ++i) {
      const Four exact = (values_[i] + line.minimum) * factor;
      const Four low = exact > lowest ? exact : lowest;
      code[i] = (low < highest ? low : highest) + kRounder - kRounder;
    }
    return code;
  }

  template <class Term>
  float weighted(Term term) const {
    Four sums{};
#pragma GCC unroll 8
    for (int i = 0; i < Size / 4; ++i) sums += weights_[i] * term(i);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  Line regress(const Fours& code) const {
    const float cc = weighted([&](int i) { return code[i] * code[i]; });
    const float cx = weighted([&](int i) { return code[i] * values_[i]; });
    if constexpr (Lowest == 0) {
      const float total = weighted([](int /*i*/) { return 1.0F; });
      const float c = weighted([&](int i) { return code[i]; });
      const float x = weighted([&](int i) { return values_[i]; });
      const float spread = total * cc - c * c;
      const Line line{(total * cx - c * x) / spread, (c * cx - cc * x) / spread};
      if (spread > 0 && line.scale >= 0 && line.minimum >= 0) return line;
    }
    return {cc > 0 ? cx / cc : 0, 0};
  }

  Fours values_;
  Fours weights_;
  float low_;
  float high_;
};

/// Stores `unit` as F16, and returns the rounded value.
inline float store_unit(std::byte* field, float unit) {
  store(field, f32_to_f16(unit));
  return f16_to_f32(f32_to_f16(unit));
}

/// A search needs finite squares. A block with a larger value, or a NaN, gets scales that are NaN.
template <DType Type, auto Search>
void search_if_finite(std::span<const float, traits_of(Type).info.block_size> values, const float* importance,
                      std::byte* block) {
  if (std::ranges::all_of(values, [](float x) { return std::abs(x) < 0x1p40F; }))
    return Search(values, importance, block);
  std::fill_n(block, info(Type).block_bytes, std::byte{0xFF});
}

}  // namespace keel
