// A block is runs of values, each with a line of its own: value = scale * code - minimum. Each line is fitted
// by weighted least squares from several starts. The lines are then rounded to the block's grid, where each
// takes the best of the points around it.

#include "tensor/k_quants.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/byte_order.h"
#include "tensor/half.h"

namespace keel {
namespace {

struct Line {
  float scale = 0;
  float minimum = 0;
};

template <int Size, int Lowest, int Highest>
class Run {
 public:
  /// Large values count for more, as they do in a product.
  explicit Run(const float* values) : values_(values) {
    float squares = 0;
    for (int i = 0; i < Size; ++i) squares += values[i] * values[i];
    const float typical = std::sqrt(squares / Size);
    for (int i = 0; i < Size; ++i) weights_[i] = typical + std::abs(values[i]);
  }

  /// The nearest for each value, as floats.
  std::array<float, Size> codes(Line line) const {
    constexpr float kRounder = 0x1.8p23F;  // Adding it leaves no bits for a fraction.
    const float factor = std::isnormal(line.scale) ? 1 / line.scale : 0;
    std::array<float, Size> nearest;
    for (int i = 0; i < Size; ++i) {
      const float exact = (values_[i] + line.minimum) * factor;
      const float low = exact > Lowest ? exact : Lowest;
      nearest[i] = (low < Highest ? low : Highest) + kRounder - kRounder;
    }
    return nearest;
  }

  float error(Line line) const {
    const std::array<float, Size> nearest = codes(line);
    return weighted([&](int i) {
      const float miss = line.scale * nearest[i] - line.minimum - values_[i];
      return miss * miss;
    });
  }

  /// Codes from 0 have a minimum, which is never negative. The others are centred on 0.
  Line fit() const {
    const auto [low, high] = std::minmax_element(values_, values_ + Size);
    const float minimum = Lowest == 0 ? std::max(-*low, 0.0F) : 0;
    const float reach = Lowest == 0 ? *high + minimum : -*low > *high ? -*low : -*high;
    const float steps = Lowest == 0 ? Highest : -Lowest;
    Line best{reach / steps, minimum};
    float least = error(best);
    for (int tenths = -10; tenths <= 10; tenths += 2) {
      const Line line = regress(codes({reach / (steps + 0.1F * static_cast<float>(tenths)), minimum}));
      if (const float missed = error(line); missed < least) {
        least = missed;
        best = line;
      }
    }
    return best;
  }

 private:
  /// In four sums, so that the compiler may use vectors.
  template <class Term>
  float weighted(Term term) const {
    std::array<float, 4> sums{};
    for (int i = 0; i < Size; i += 4) {
      for (int lane = 0; lane < 4; ++lane) sums[lane] += weights_[i + lane] * term(i + lane);
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  Line regress(const std::array<float, Size>& code) const {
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

  const float* values_;
  std::array<float, Size> weights_;
};

/// Returns what the field stands for.
float store_unit(std::byte* field, float unit) {
  store(field, f32_to_f16(unit));
  return f16_to_f32(f32_to_f16(unit));
}

/// The multiples of `unit` next to `value`, within [lowest, highest].
std::pair<int, int> multiples_around(float value, float unit, int lowest, int highest) {
  const float exact = value / unit;
  const int nearest = exact > static_cast<float>(lowest)
                          ? static_cast<int>(std::lround(std::min(exact, static_cast<float>(highest))))
                      : exact < 0 ? lowest
                                  : 0;
  return {std::max(nearest - 1, lowest), std::min(nearest + 1, highest)};
}

void set_bits(std::byte& target, int value, int width, int index) {
  target |= static_cast<std::byte>((value & ((1 << width) - 1)) << (width * index));
}

/// Each run of 32 bytes holds 8 / width runs of 32 values, lowest bits first.
void set_plane(std::byte* plane, int width, int i, int value) {
  const int runs = 8 / width;
  set_bits(plane[32 * (i / 32 / runs) + i % 32], value, width, i / 32 % runs);
}

/// The 6-bit scale (`which` 0) or minimum (1) of the `j`-th run.
void set_six_bits(std::byte* block, int which, int j, int value) {
  std::byte& own = block[4 + 4 * which + j % 4];
  if (j < 4) return set_bits(own, value, 6, 0);
  set_bits(block[8 + j], value, 4, which);
  set_bits(own, value >> 4, 2, 3);
}

template <int Bits>
void encode_with_minimums(std::span<const float, 256> values, std::byte* block) {
  using Values = Run<32, 0, (1 << Bits) - 1>;
  std::fill_n(block, 16 + 32 * Bits, std::byte{0});
  std::array<Line, 8> lines;
  Line top;
  for (int j = 0; j < 8; ++j) {
    lines[j] = Values(&values[32 * j]).fit();
    top = {std::max(top.scale, lines[j].scale), std::max(top.minimum, lines[j].minimum)};
  }
  const Line unit{store_unit(block, top.scale / 63), store_unit(block + 2, top.minimum / 63)};
  const auto line_at = [&](std::pair<int, int> point) {
    return Line{unit.scale * static_cast<float>(point.first),
                unit.minimum * static_cast<float>(point.second)};
  };
  for (int j = 0; j < 8; ++j) {
    const Values run(&values[32 * j]);
    const auto scales = multiples_around(lines[j].scale, unit.scale, 0, 63);
    const auto minimums = multiples_around(lines[j].minimum, unit.minimum, 0, 63);
    std::pair best(scales.first, minimums.first);
    float least = INFINITY;
    for (int scale = scales.first; scale <= scales.second; ++scale) {
      for (int minimum = minimums.first; minimum <= minimums.second; ++minimum) {
        const float missed = run.error(line_at({scale, minimum}));
        if (missed < least) best = {scale, minimum};
        least = std::min(least, missed);
      }
    }
    set_six_bits(block, 0, j, best.first);
    set_six_bits(block, 1, j, best.second);
    int i = 32 * j;
    for (const float code : run.codes(line_at(best))) {
      if (Bits == 5) set_plane(block + 16, 1, i, static_cast<int>(code) >> 4);
      set_plane(block + (Bits == 5 ? 48 : 16), 4, i++, static_cast<int>(code));
    }
  }
}

}  // namespace

void encode_q4_k(std::span<const float, 256> values, std::byte* block) {
  encode_with_minimums<4>(values, block);
}
void encode_q5_k(std::span<const float, 256> values, std::byte* block) {
  encode_with_minimums<5>(values, block);
}

void encode_q6_k(std::span<const float, 256> values, std::byte* block) {
  using Values = Run<16, -32, 31>;
  std::fill_n(block, 208, std::byte{0});
  std::array<float, 16> scales;
  for (int j = 0; j < 16; ++j) scales[j] = Values(&values[16 * j]).fit().scale;
  const float extreme = std::ranges::max(scales, {}, [](float scale) { return std::abs(scale); });
  const float unit = store_unit(block + 208, extreme / -128);
  for (int j = 0; j < 16; ++j) {
    const Values run(&values[16 * j]);
    const auto [first, last] = multiples_around(scales[j], unit, -128, 127);
    const auto line_at = [&](int scale) { return Line{unit * static_cast<float>(scale)}; };
    int best = first;
    for (int scale = first + 1; scale <= last; ++scale) {
      if (run.error(line_at(scale)) < run.error(line_at(best))) best = scale;
    }
    block[192 + j] = static_cast<std::byte>(best);
    int i = 16 * j;
    for (const float centred : run.codes(line_at(best))) {
      const int code = static_cast<int>(centred) + 32;
      set_bits(block[64 * (i / 128) + i % 64], code, 4, i / 64 % 2);
      set_plane(block + 128, 2, i++, code >> 4);
    }
  }
}

}  // namespace keel
