// The types whose codes are indices into a codebook of 16 values.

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

}  // namespace

const Codec kIQ4_NLCodec = make_codec<DType::kIQ4_NL, iq4_nl_value>();
const Codec kIQ4_XSCodec = make_codec<DType::kIQ4_XS, iq4_xs_value>();
const Codec kMXFP4Codec = make_codec<DType::kMXFP4, mxfp4_value>();

}  // namespace keel
