// The types for models that were trained with binary or ternary weights. A block has one scale.

#include "tensor/codecs/codec.h"

namespace keel {
namespace {

float q1_0_value(BlockReader b, int i) { return scaled(b.half(0), 2 * b.bits(2 + i / 8, 1, i % 8) - 1); }
float q2_0_value(BlockReader b, int i) { return scaled(b.half(0), b.bits(2 + i / 4, 2, i % 4) - 1); }

float tq2_0_value(BlockReader b, int i) {
  return scaled(b.half(64), b.bits(i / 128 * 32 + i % 32, 2, i / 32 % 4) - 1);
}

/// A byte is a fraction of 256, and its digits in base 3 are the codes. The first digits of a run of 32, 16
/// or 4 bytes come first, then their second digits, and so on.
float tq1_0_value(BlockReader b, int i) {
  const int start = i < 160 ? 0 : i < 240 ? 32 : 48;
  const int run = i < 160 ? 32 : i < 240 ? 16 : 4;
  const int within = i - 5 * start;
  int fraction = b.byte(start + within % run);
  for (int digit = 0; digit < within / run; ++digit) fraction = 3 * fraction % 256;
  return scaled(b.half(52), 3 * fraction / 256 - 1);
}

}  // namespace

const Codec kQ1_0Codec = make_codec<DType::kQ1_0, q1_0_value>();
const Codec kQ2_0Codec = make_codec<DType::kQ2_0, q2_0_value>();
const Codec kTQ1_0Codec = make_codec<DType::kTQ1_0, tq1_0_value>();
const Codec kTQ2_0Codec = make_codec<DType::kTQ2_0, tq2_0_value>();

}  // namespace keel
