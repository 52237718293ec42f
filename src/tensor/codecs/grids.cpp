// The types from IQ1 to IQ3. A block is 256 values, and each run of 8 or 4 of them is a point of a grid; see
// codebooks.h. Each 32 or 16 values have an odd multiple of the block's scale. In all of them, `j` counts
// the sub-blocks of 32 values, and `k` the points within one.

#include <bit>

#include "tensor/codebooks.h"
#include "tensor/codecs/codec.h"

namespace keel {
namespace {

/// The code of value `i` in a point of `Size` values.
template <int Size>
int code_of(std::uint16_t point, int i) {
  constexpr int kWidth = 16 / Size;
  return point >> (8 * (i % 2) + kWidth * (i % Size / 2)) & ((1 << kWidth) - 1);
}

/// Only seven signs are stored, and the eighth makes the number of negative values even.
int complete_signs(std::uint32_t bits) {
  return static_cast<int>(bits & 127) | std::popcount(bits & 127) % 2 << 7;
}

float signed_value(float unit, int step, int level, int signs, int i) {
  const float magnitude = scaled(scaled(unit, 2 * step + 1), level);
  return (signs >> (i % 8) & 1) != 0 ? -magnitude : magnitude;
}

float iq2_value(BlockReader b, int step, std::uint16_t point, int signs, int i) {
  return signed_value(b.half(0) / 8, step, kIq2Levels[code_of<8>(point, i)], signs, i);
}

float iq2_xxs_value(BlockReader b, int i) {
  const int j = i / 32;
  const int k = i / 8 % 4;
  const auto rest = b.at<std::uint32_t>(6 + 8 * j);
  return iq2_value(b, static_cast<int>(rest >> 28), kIq2XxsGrid[b.byte(2 + 8 * j + k)],
                   complete_signs(rest >> (7 * k)), i);
}

float iq2_xs_value(BlockReader b, int i) {
  const auto both = b.at<std::uint16_t>(2 + i / 8 * 2);
  return iq2_value(b, b.bits(66 + i / 32, 4, i / 16 % 2), kIq2XsGrid[both & 511], complete_signs(both >> 9U),
                   i);
}

float iq2_s_value(BlockReader b, int i) {
  const int index = b.byte(2 + i / 8) + 256 * b.bits(66 + i / 32, 2, i / 8 % 4);
  return iq2_value(b, b.bits(74 + i / 32, 4, i / 16 % 2), kIq2SGrid[index], b.byte(34 + i / 8), i);
}

float iq3_xxs_value(BlockReader b, int i) {
  const auto rest = b.at<std::uint32_t>(66 + i / 32 * 4);
  const auto level = static_cast<std::uint8_t>(kIq3XxsLevels[code_of<4>(kIq3XxsGrid[b.byte(2 + i / 4)], i)]);
  return signed_value(b.half(0) / 4, static_cast<int>(rest >> 28), level,
                      complete_signs(rest >> (7 * (i / 8 % 4))), i);
}

float iq3_s_value(BlockReader b, int i) {
  const int index = b.byte(2 + i / 4) + 256 * b.bits(66 + i / 32, 1, i / 4 % 8);
  return signed_value(b.half(0), b.bits(106 + i / 64, 4, i / 32 % 2),
                      kIq3SLevels[code_of<4>(kIq3SGrid[index], i)], b.byte(74 + i / 8), i);
}

/// A whole point of IQ1 is moved up or down by an eighth.
float iq1_value(float scale, int step, int index, bool is_lowered, int i) {
  const int eighths = 8 * (code_of<8>(kIq1Grid[index], i) - 1) + (is_lowered ? -1 : 1);
  return scaled(scaled(scale / 8, 2 * step + 1), eighths);
}

float iq1_s_value(BlockReader b, int i) {
  const int rest = b.at<std::uint16_t>(34 + i / 32 * 2);
  const int index = b.byte(2 + i / 8) + 256 * (rest >> (3 * (i / 8 % 4)) & 7);
  return iq1_value(b.half(0), rest >> 12 & 7, index, rest >> 15 != 0, i);
}

float iq1_m_value(BlockReader b, int i) {
  int scale = 0;
  for (int part = 0; part < 4; ++part) scale |= b.at<std::uint16_t>(48 + 2 * part) >> 12 << (4 * part);
  const int step = b.at<std::uint16_t>(48 + i / 64 * 2) >> (3 * (i / 16 % 4)) & 7;
  const int rest = b.bits(32 + i / 16, 4, i / 8 % 2);
  return iq1_value(f16_to_f32(static_cast<std::uint16_t>(scale)), step, b.byte(i / 8) + 256 * (rest & 7),
                   rest >= 8, i);
}

}  // namespace

const Codec kIQ1_SCodec = make_codec<DType::kIQ1_S, iq1_s_value>();
const Codec kIQ1_MCodec = make_codec<DType::kIQ1_M, iq1_m_value>();
const Codec kIQ2_XXSCodec = make_codec<DType::kIQ2_XXS, iq2_xxs_value>();
const Codec kIQ2_XSCodec = make_codec<DType::kIQ2_XS, iq2_xs_value>();
const Codec kIQ2_SCodec = make_codec<DType::kIQ2_S, iq2_s_value>();
const Codec kIQ3_XXSCodec = make_codec<DType::kIQ3_XXS, iq3_xxs_value>();
const Codec kIQ3_SCodec = make_codec<DType::kIQ3_S, iq3_s_value>();

}  // namespace keel
