// The element types, whose block is one value.

#include "tensor/codecs/codec.h"

namespace keel {
namespace {

using Element = std::span<const float, 1>;

float f32_value(BlockReader b, int /*i*/) { return b.at<float>(0); }
float f16_value(BlockReader b, int /*i*/) { return b.half(0); }
float bf16_value(BlockReader b, int /*i*/) { return bf16_to_f32(b.at<std::uint16_t>(0)); }
float f8_e4m3_value(BlockReader b, int /*i*/) { return e4m3_to_f32(b.at<std::uint8_t>(0)); }
float i32_value(BlockReader b, int /*i*/) { return static_cast<float>(b.at<std::int32_t>(0)); }

void encode_f32(Element value, std::byte* block) { store(block, value[0]); }
void encode_f16(Element value, std::byte* block) { store(block, f32_to_f16(value[0])); }
void encode_bf16(Element value, std::byte* block) { store(block, f32_to_bf16(value[0])); }

}  // namespace

const Codec kF32Codec = make_codec<DType::kF32, f32_value, encode_f32>();
const Codec kF16Codec = make_codec<DType::kF16, f16_value, encode_f16>();
const Codec kBF16Codec = make_codec<DType::kBF16, bf16_value, encode_bf16>();
const Codec kF8_E4M3Codec = make_codec<DType::kF8_E4M3, f8_e4m3_value>();
const Codec kI32Codec = make_codec<DType::kI32, i32_value>();

}  // namespace keel
