// The types that llama.cpp calls legacy quants. A block is 32 values with one scale, and perhaps a minimum.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "tensor/codecs/codec.h"
#include "tensor/codecs/line_fit.h"

namespace keel {
namespace {

/// Code `i` from a word of fifth bits at `offset`, and the nibbles that follow it.
int five_bits(BlockReader b, int offset, int i) {
  return b.nibble(offset + 4, i) + 16 * static_cast<int>((b.at<std::uint32_t>(offset) >> i) & 1U);
}

float q4_0_value(BlockReader b, int i) { return scaled(b.half(0), b.nibble(2, i) - 8); }
float q4_1_value(BlockReader b, int i) { return scaled(b.half(0), b.nibble(4, i)) + b.half(2); }
float q5_0_value(BlockReader b, int i) { return scaled(b.half(0), five_bits(b, 2, i) - 16); }
float q5_1_value(BlockReader b, int i) { return scaled(b.half(0), five_bits(b, 4, i)) + b.half(2); }
float q8_0_value(BlockReader b, int i) { return scaled(b.half(0), b.at<std::int8_t>(2 + i)); }

constexpr int kBlock = 32;
using BlockValues = std::span<const float, kBlock>;
using Codes = std::array<int, kBlock>;

float inverse(float scale) { return scale != 0 ? 1 / scale : 0; }

/// Truncates into [low, high]. NaN gives `low`.
int to_code(float value, int low, int high) {
  if (!(value > static_cast<float>(low))) return low;
  return value < static_cast<float>(high) ? static_cast<int>(value) : high;
}

void store_scale(std::byte* field, float scale, BlockValues values) {
  const bool finite = std::all_of(values.begin(), values.end(), [](float x) { return std::isfinite(x); });
  store(field, f32_to_f16(finite ? scale : std::numeric_limits<float>::quiet_NaN()));
}

/// The first value of the largest magnitude, with its sign.
float extreme_of(BlockValues values) {
  return *std::max_element(values.begin(), values.end(),
                           [](float a, float b) { return std::abs(a) < std::abs(b); });
}

/// Writes the word of fifth bits if the codes have five bits, and then the nibbles.
template <int Bits>
void store_codes(std::byte* field, const Codes& codes) {
  if constexpr (Bits == 5) {
    std::uint32_t high = 0;
    for (int i = 0; i < kBlock; ++i) high |= static_cast<std::uint32_t>(codes[i] >> 4) << i;
    store(field, high);
    field += sizeof(high);
  }
  for (int i = 0; i < 16; ++i) field[i] = static_cast<std::byte>((codes[i] & 15) | (codes[i + 16] & 15) << 4);
}

/// Encodes Q4_0 or Q5_0. Their codes reach one step further below zero than above it, so the scale gets the
/// sign that maps the value of the largest magnitude to the lowest code.
template <int Bits>
void encode_centred(BlockValues values, std::byte* block) {
  constexpr int kMiddle = 1 << (Bits - 1);
  const float scale = extreme_of(values) / -kMiddle;
  const float factor = inverse(scale);
  Codes codes;
  for (int i = 0; i < kBlock; ++i)
    codes[i] = to_code(values[i] * factor + (kMiddle + 0.5F), 0, 2 * kMiddle - 1);
  store_scale(block, scale, values);
  store_codes<Bits>(block + 2, codes);
}

/// Encodes Q4_1 or Q5_1, whose codes count up from the smallest value.
template <int Bits>
void encode_from_minimum(BlockValues values, std::byte* block) {
  constexpr int kTop = (1 << Bits) - 1;
  const auto [low, high] = std::minmax_element(values.begin(), values.end());
  const float scale = (*high - *low) / kTop;
  const float factor = inverse(scale);
  Codes codes;
  for (int i = 0; i < kBlock; ++i) codes[i] = to_code((values[i] - *low) * factor + 0.5F, 0, kTop);
  store_scale(block, scale, values);
  store(block + 2, f32_to_f16(*low));
  store_codes<Bits>(block + 4, codes);
}

/// Encodes Q4_0, Q5_0, Q4_1 or Q5_1 so that the important columns lose least.
template <int Bits, bool HasMinimum>
void encode_fitted(BlockValues values, const float* importance, std::byte* block) {
  constexpr int kLowest = HasMinimum ? 0 : -(1 << (Bits - 1));
  const SubBlock<kBlock, kLowest, kLowest + (1 << Bits) - 1> fitted(values, importance, 0);
  Line line = fitted.fit();
  line.scale = store_unit(block, line.scale);
  if (HasMinimum) line.minimum = -store_unit(block + 2, -line.minimum);
  Codes codes;
  std::ranges::transform(fitted.codes(line), codes.begin(),
                         [](float code) { return static_cast<int>(code) - kLowest; });
  store_codes<Bits>(block + (HasMinimum ? 4 : 2), codes);
}

/// Without importances, it writes the same bytes as ggml.
template <DType Type, int Bits, bool HasMinimum>
void encode_legacy(BlockValues values, const float* importance, std::byte* block) {
  if (importance != nullptr)
    return search_if_finite<Type, encode_fitted<Bits, HasMinimum>>(values, importance, block);
  HasMinimum ? encode_from_minimum<Bits>(values, block) : encode_centred<Bits>(values, block);
}

void encode_q8_0(BlockValues values, std::byte* block) {
  const float scale = std::abs(extreme_of(values)) / 127;
  const float factor = inverse(scale);
  store_scale(block, scale, values);
  for (int i = 0; i < kBlock; ++i)
    block[2 + i] = static_cast<std::byte>(to_code(std::round(values[i] * factor), -127, 127));
}

}  // namespace

const Codec kQ4_0Codec = make_codec<DType::kQ4_0, q4_0_value, encode_legacy<DType::kQ4_0, 4, false>>();
const Codec kQ4_1Codec = make_codec<DType::kQ4_1, q4_1_value, encode_legacy<DType::kQ4_1, 4, true>>();
const Codec kQ5_0Codec = make_codec<DType::kQ5_0, q5_0_value, encode_legacy<DType::kQ5_0, 5, false>>();
const Codec kQ5_1Codec = make_codec<DType::kQ5_1, q5_1_value, encode_legacy<DType::kQ5_1, 5, true>>();
const Codec kQ8_0Codec = make_codec<DType::kQ8_0, q8_0_value, encode_q8_0>();

}  // namespace keel
