#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/byte_order.h"
#include "tensor/codecs.h"
#include "tensor/half.h"
#include "tensor/k_quants.h"

namespace keel {
namespace {

constexpr int kBlock = 32;
using Values = std::span<const float, kBlock>;
using Codes = std::array<int, kBlock>;

float inverse(float scale) { return scale != 0 ? 1 / scale : 0; }

/// Truncates into [low, high]. NaN gives `low`.
int to_code(float value, int low, int high) {
  if (!(value > static_cast<float>(low))) return low;
  return value < static_cast<float>(high) ? static_cast<int>(value) : high;
}

void store_scale(std::byte* field, float scale, Values values) {
  const bool finite = std::all_of(values.begin(), values.end(), [](float x) { return std::isfinite(x); });
  store(field, f32_to_f16(finite ? scale : std::numeric_limits<float>::quiet_NaN()));
}

/// The first value of the largest magnitude, with its sign.
float extreme(Values values) {
  return *std::max_element(values.begin(), values.end(),
                           [](float a, float b) { return std::abs(a) < std::abs(b); });
}

/// A word of fifth bits if there are five, then the nibbles.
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

/// Q4_0 and Q5_0. The extreme value takes the one code that has no opposite.
template <int Bits>
void encode_centred(Values values, std::byte* block) {
  constexpr int kMiddle = 1 << (Bits - 1);
  const float scale = extreme(values) / -kMiddle;
  const float factor = inverse(scale);
  Codes codes;
  for (int i = 0; i < kBlock; ++i)
    codes[i] = to_code(values[i] * factor + (kMiddle + 0.5F), 0, 2 * kMiddle - 1);
  store_scale(block, scale, values);
  store_codes<Bits>(block + 2, codes);
}

/// Q4_1 and Q5_1.
template <int Bits>
void encode_from_minimum(Values values, std::byte* block) {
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

void encode_q8_0(Values values, std::byte* block) {
  const float scale = std::abs(extreme(values)) / 127;
  const float factor = inverse(scale);
  store_scale(block, scale, values);
  for (int i = 0; i < kBlock; ++i)
    block[2 + i] = static_cast<std::byte>(to_code(std::round(values[i] * factor), -127, 127));
}

using BlockEncoder = void (*)(Values, std::byte*);

BlockEncoder block_encoder(DType dtype) {
  switch (dtype) {
    case DType::kQ4_0: return encode_centred<4>;
    case DType::kQ5_0: return encode_centred<5>;
    case DType::kQ4_1: return encode_from_minimum<4>;
    case DType::kQ5_1: return encode_from_minimum<5>;
    case DType::kQ8_0: return encode_q8_0;
    default: return nullptr;
  }
}

bool is_written_k_quant(DType dtype) {
  return dtype == DType::kQ4_K || dtype == DType::kQ5_K || dtype == DType::kQ6_K;
}

void encode_k_quants(DType dtype, std::span<const float> values, std::byte* block) {
  const auto encode = dtype == DType::kQ4_K ? encode_q4_k : dtype == DType::kQ5_K ? encode_q5_k : encode_q6_k;
  const std::size_t block_bytes = info(dtype).block_bytes;
  for (; !values.empty(); values = values.subspan(256), block += block_bytes) {
    if (std::ranges::all_of(values.first<256>(), [](float x) { return std::abs(x) < 0x1p40F; })) {
      encode(values.first<256>(), block);
    } else {
      std::fill_n(block, block_bytes, std::byte{0xFF});  // Its scales are NaN.
    }
  }
}

template <class Convert>
void encode_elements(std::span<const float> values, std::byte* destination, Convert convert) {
  for (const float value : values) {
    store(destination, convert(value));
    destination += sizeof(convert(value));
  }
}

}  // namespace

bool can_quantize(DType dtype) {
  return is_float(dtype) || is_written_k_quant(dtype) || block_encoder(dtype) != nullptr;
}

void quantize(DType dtype, std::span<const float> values, std::byte* destination) {
  if (dtype == DType::kF32) return encode_elements(values, destination, [](float x) { return x; });
  if (dtype == DType::kF16)
    return encode_elements(values, destination, [](float x) { return f32_to_f16(x); });
  if (dtype == DType::kBF16)
    return encode_elements(values, destination, [](float x) { return f32_to_bf16(x); });
  if (is_written_k_quant(dtype)) return encode_k_quants(dtype, values, destination);
  const BlockEncoder encode = block_encoder(dtype);
  if (encode == nullptr) return;
  const std::size_t block_bytes = info(dtype).block_bytes;
  for (std::size_t i = 0; i < values.size(); i += kBlock, destination += block_bytes) {
    encode(values.subspan(i).first<kBlock>(), destination);
  }
}

}  // namespace keel
