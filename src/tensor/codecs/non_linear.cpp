// The types whose codes are indices into a codebook of 16 values, or are small floats.

#include <cmath>

#include "tensor/codebooks.h"
#include "tensor/codecs/codec.h"

namespace keel {
namespace {

float iq4_nl_value(BlockReader b, int i) { return scaled(b.half(0), kIq4Values[b.nibble(2, i)]); }

float iq4_xs_value(BlockReader b, int i) {
  const int j = i / 32;
  const int scale = b.bits(4 + j / 2, 4, j % 2) + 16 * ((b.at<std::uint16_t>(2) >> (2 * j)) & 3) - 32;
  return scaled(scaled(b.half(0), scale), kIq4Values[b.nibble(8 + 16 * j, i % 32)]);
}

float mxfp4_value(BlockReader b, int i) {
  return scaled(std::ldexp(1.0F, b.at<std::uint8_t>(0) - 128), kMxfp4Values[b.nibble(1, i)]);
}

/// As in ggml, a scale that is NaN counts as 0, and one with a sign bit has no NaN.
float nvfp4_value(BlockReader b, int i) {
  const int bits = b.byte(i / 16);
  const float scale = bits == 0x7F   ? 0
                      : bits == 0xFF ? 480
                                     : e4m3_to_f32(static_cast<std::uint8_t>(bits & 0x7F));
  return scaled(scale / 2, kMxfp4Values[b.bits(4 + i / 16 * 8 + i % 8, 4, i / 8 % 2)]);
}

float f8_b64_value(BlockReader b, int i) { return b.at<float>(0) * e4m3_to_f32(b.at<std::uint8_t>(4 + i)); }

}  // namespace

const Codec kIQ4_NLCodec = make_codec<DType::kIQ4_NL, iq4_nl_value>();
const Codec kIQ4_XSCodec = make_codec<DType::kIQ4_XS, iq4_xs_value>();
const Codec kMXFP4Codec = make_codec<DType::kMXFP4, mxfp4_value>();
const Codec kNVFP4Codec = make_codec<DType::kNVFP4, nvfp4_value>();
const Codec kF8_B64Codec = make_codec<DType::kF8_B64, f8_b64_value>();

}  // namespace keel
