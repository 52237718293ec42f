// The K-quants. A block is 256 values in sub-blocks of 16 or 32, and each sub-block has a line of its own:
// value = scale * code - minimum. Those scales and minimums are small integers, times an F16 for the block.

#include <algorithm>
#include <array>
#include <cmath>

#include "tensor/codecs/codec.h"
#include "tensor/codecs/line_fit.h"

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

// The encoders fit each line, and then round its scale
// and minimum to integers, and try the neighbouring integers too. The same values always give the same bytes.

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
void encode_with_minimums(std::span<const float, 256> values, const float* importance, std::byte* block) {
  using Values = SubBlock<32, 0, (1 << Bits) - 1>;
  std::fill_n(block, 16 + 32 * Bits, std::byte{0});
  std::array<Line, 8> lines;
  Line top;
  for (int j = 0; j < 8; ++j) {
    lines[j] = Values(values, importance, j).fit();
    top = {std::max(top.scale, lines[j].scale), std::max(top.minimum, lines[j].minimum)};
  }
  const Line unit{store_unit(block, top.scale / 63), store_unit(block + 2, top.minimum / 63)};
  const auto line_at = [&](std::pair<int, int> point) {
    return Line{unit.scale * static_cast<float>(point.first),
                unit.minimum * static_cast<float>(point.second)};
  };
  for (int j = 0; j < 8; ++j) {
    const Values sub_block(values, importance, j);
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

void encode_q6_k(std::span<const float, 256> values, const float* importance, std::byte* block) {
  using Values = SubBlock<16, -32, 31>;
  std::fill_n(block, 208, std::byte{0});
  std::array<float, 16> scales;
  for (int j = 0; j < 16; ++j) scales[j] = Values(values, importance, j).fit().scale;
  const float extreme = std::ranges::max(scales, {}, [](float scale) { return std::abs(scale); });
  const float unit = store_unit(block + 208, extreme / -128);
  for (int j = 0; j < 16; ++j) {
    const Values sub_block(values, importance, j);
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
