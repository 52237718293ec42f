// The K-quants. A block is 256 values in sub-blocks of 16 or 32, and each sub-block has a line of its own:
// value = scale * code - minimum. Those scales and minimums are small integers, times an F16 for the block.

#include <algorithm>
#include <array>
#include <cmath>

#include "tensor/codecs/codec.h"

namespace keel {
namespace {

/// Each run of 32 bytes holds 8 / width runs of 32 values, lowest bits first.
int get_plane(BlockReader b, int offset, int width, int i) {
  const int runs = 8 / width;
  return b.bits(offset + 32 * (i / 32 / runs) + i % 32, width, i / 32 % runs);
}

/// The 6-bit scale (`which` 0) or minimum (1) of sub-block `j` of Q4_K or Q5_K.
int get_six_bits(BlockReader b, int which, int j) {
  const int own = 4 + 4 * which + j % 4;
  return j < 4 ? b.bits(own, 6, 0) : b.bits(8 + j, 4, which) + 16 * b.bits(own, 2, 3);
}

float q2_k_value(BlockReader b, int i) {
  const int group = i / 16;
  return scaled(scaled(b.half(80), b.bits(group, 4, 0)), get_plane(b, 16, 2, i)) -
         scaled(b.half(82), b.bits(group, 4, 1));
}

float q3_k_value(BlockReader b, int i) {
  const int group = i / 16;
  const int scale = b.bits(96 + group % 8, 4, group / 8) + 16 * b.bits(104 + group % 4, 2, group / 4) - 32;
  return scaled(scaled(b.half(108), scale), get_plane(b, 32, 2, i) + 4 * get_plane(b, 0, 1, i) - 4);
}

float scaled_minus_minimum(BlockReader b, int i, int code) {
  return scaled(scaled(b.half(0), get_six_bits(b, 0, i / 32)), code) -
         scaled(b.half(2), get_six_bits(b, 1, i / 32));
}
float q4_k_value(BlockReader b, int i) { return scaled_minus_minimum(b, i, get_plane(b, 16, 4, i)); }
float q5_k_value(BlockReader b, int i) {
  return scaled_minus_minimum(b, i, get_plane(b, 48, 4, i) + 16 * get_plane(b, 16, 1, i));
}

float q6_k_value(BlockReader b, int i) {
  const int code = b.bits(64 * (i / 128) + i % 64, 4, i / 64 % 2) + 16 * get_plane(b, 128, 2, i) - 32;
  return scaled(scaled(b.half(208), b.at<std::int8_t>(192 + i / 16)), code);
}

// The encoders fit each line by weighted least squares, from several starts. They then round the line's scale
// and minimum to integers, and try the neighbouring integers too. The same values always give the same bytes.

struct Line {
  float scale = 0;
  float minimum = 0;
};

/// The values of one sub-block, whose codes lie in [Lowest, Highest].
template <int Size, int Lowest, int Highest>
class SubBlock {
 public:
  /// Large values count for more, because the columns that meet a model's largest activations tend to have
  /// them. Q6_K holds the output matrix, where that matters most, so it weighs values by their squares.
  explicit SubBlock(const float* values) : values_(values) {
    float squares = 0;
    for (int i = 0; i < Size; ++i) squares += values[i] * values[i];
    const float typical = std::sqrt(squares / Size);
    for (int i = 0; i < Size; ++i) {
      const float size = std::abs(values[i]);
      weights_[i] = Lowest == 0 || typical == 0 ? typical + size : size / typical * size;
    }
  }

  /// The nearest code for each value, as a float.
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

  /// Finds the best line. If the codes start at 0, its minimum is 0 or more. Signed codes have no minimum.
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
  /// The weighted sum of the terms. It keeps four partial sums, so that the compiler may use vectors.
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

/// Stores `unit` as F16, and returns the rounded value.
float store_unit(std::byte* field, float unit) {
  store(field, f32_to_f16(unit));
  return f16_to_f32(f32_to_f16(unit));
}

/// The multiples of `unit` that are at most `reach` from the one nearest to `value`, within [lowest,
/// highest].
std::pair<int, int> multiples_around(float value, float unit, int lowest, int highest, int reach = 1) {
  const float exact = value / unit;
  const int nearest = exact > static_cast<float>(lowest)
                          ? static_cast<int>(std::lround(std::min(exact, static_cast<float>(highest))))
                      : exact < 0 ? lowest
                                  : 0;
  return {std::max(nearest - reach, lowest), std::min(nearest + reach, highest)};
}

void set_bits(std::byte& target, int value, int width, int index) {
  target |= static_cast<std::byte>((value & ((1 << width) - 1)) << (width * index));
}

/// The inverse of `get_plane`, for bits that are still zero.
void set_plane(std::byte* plane, int width, int i, int value) {
  const int runs = 8 / width;
  set_bits(plane[32 * (i / 32 / runs) + i % 32], value, width, i / 32 % runs);
}

/// The inverse of `get_six_bits`, for bits that are still zero.
void set_six_bits(std::byte* block, int which, int j, int value) {
  std::byte& own = block[4 + 4 * which + j % 4];
  if (j < 4) return set_bits(own, value, 6, 0);
  set_bits(block[8 + j], value, 4, which);
  set_bits(own, value >> 4, 2, 3);
}

template <int Bits>
void encode_with_minimums(std::span<const float, 256> values, std::byte* block) {
  using Values = SubBlock<32, 0, (1 << Bits) - 1>;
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
    const Values sub_block(&values[32 * j]);
    const auto scales = multiples_around(lines[j].scale, unit.scale, 0, 63);
    const auto minimums = multiples_around(lines[j].minimum, unit.minimum, 0, 63);
    std::pair best(scales.first, minimums.first);
    float least = INFINITY;
    for (int scale = scales.first; scale <= scales.second; ++scale) {
      for (int minimum = minimums.first; minimum <= minimums.second; ++minimum) {
        const float missed = sub_block.error(line_at({scale, minimum}));
        if (missed < least) best = {scale, minimum};
        least = std::min(least, missed);
      }
    }
    set_six_bits(block, 0, j, best.first);
    set_six_bits(block, 1, j, best.second);
    int i = 32 * j;
    for (const float code : sub_block.codes(line_at(best))) {
      if (Bits == 5) set_plane(block + 16, 1, i, static_cast<int>(code) >> 4);
      set_plane(block + (Bits == 5 ? 48 : 16), 4, i++, static_cast<int>(code));
    }
  }
}

void encode_q6_k(std::span<const float, 256> values, std::byte* block) {
  using Values = SubBlock<16, -32, 31>;
  std::fill_n(block, 208, std::byte{0});
  std::array<float, 16> scales;
  for (int j = 0; j < 16; ++j) scales[j] = Values(&values[16 * j]).fit().scale;
  const float extreme = std::ranges::max(scales, {}, [](float scale) { return std::abs(scale); });
  const float unit = store_unit(block + 208, extreme / -128);
  for (int j = 0; j < 16; ++j) {
    const Values sub_block(&values[16 * j]);
    // With 64 codes, a scale a few steps away often rounds the largest values better than the fitted one.
    const auto [first, last] = multiples_around(scales[j], unit, -128, 127, 6);
    const auto line_at = [&](int scale) { return Line{unit * static_cast<float>(scale)}; };
    int best = first;
    float least = INFINITY;
    for (int scale = first; scale <= last; ++scale) {
      const float missed = sub_block.error(line_at(scale));
      if (missed < least) best = scale;
      least = std::min(least, missed);
    }
    block[192 + j] = static_cast<std::byte>(best);
    int i = 16 * j;
    for (const float centred : sub_block.codes(line_at(best))) {
      const int code = static_cast<int>(centred) + 32;
      set_bits(block[64 * (i / 128) + i % 64], code, 4, i / 64 % 2);
      set_plane(block + 128, 2, i++, code >> 4);
    }
  }
}

/// The search needs finite squares. A block with a larger value, or a NaN, gets scales that are NaN.
template <DType Type, auto Search>
void search_if_finite(std::span<const float, 256> values, std::byte* block) {
  if (std::ranges::all_of(values, [](float x) { return std::abs(x) < 0x1p40F; }))
    return Search(values, block);
  std::fill_n(block, info(Type).block_bytes, std::byte{0xFF});
}

template <DType Type, auto ValueAt, auto Search>
constexpr Codec make_k_codec() {
  return make_codec<Type, ValueAt, search_if_finite<Type, Search>>();
}

}  // namespace

const Codec kQ2_KCodec = make_codec<DType::kQ2_K, q2_k_value>();
const Codec kQ3_KCodec = make_codec<DType::kQ3_K, q3_k_value>();
const Codec kQ4_KCodec = make_k_codec<DType::kQ4_K, q4_k_value, encode_with_minimums<4>>();
const Codec kQ5_KCodec = make_k_codec<DType::kQ5_K, q5_k_value, encode_with_minimums<5>>();
const Codec kQ6_KCodec = make_k_codec<DType::kQ6_K, q6_k_value, encode_q6_k>();

}  // namespace keel
