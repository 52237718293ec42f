#include <cmath>

#include "base/byte_order.h"
#include "tensor/codecs.h"
#include "tensor/half.h"

namespace keel {
namespace {

/// The fields of one block, by byte offset. `i` is the index of a value in the block.
class Block {
 public:
  explicit Block(const std::byte* bytes) : bytes_(bytes) {}

  template <class T>
  T at(int offset) const {
    return load<T>(bytes_ + offset);
  }
  float half(int offset) const { return f16_to_f32(at<std::uint16_t>(offset)); }
  /// The `index`-th group of `width` bits in one byte.
  int bits(int offset, int width, int index) const {
    return (at<std::uint8_t>(offset) >> (width * index)) & ((1 << width) - 1);
  }
  /// Values 0 to 15 are the low nibbles of 16 bytes, and 16 to 31 the high ones.
  int nibble(int offset, int i) const { return bits(offset + i % 16, 4, i / 16); }
  int fifth_bit(int offset, int i) const { return static_cast<int>((at<std::uint32_t>(offset) >> i) & 1U); }
  /// K-quants: each run of 32 bytes holds 8 / width runs of 32 values, lowest bits first.
  int plane(int offset, int width, int i) const {
    const int runs = 8 / width;
    return bits(offset + 32 * (i / 32 / runs) + i % 32, width, i / 32 % runs);
  }
  /// Q4_K and Q5_K: the 6-bit scale (`which` 0) or minimum (1) of the `j`-th 32 values.
  int six_bits(int which, int j) const {
    const int own = 4 + 4 * which + j % 4;
    return j < 4 ? bits(own, 6, 0) : bits(8 + j, 4, which) + 16 * bits(own, 2, 3);
  }

 private:
  const std::byte* bytes_;
};

float times(float scale, int code) { return scale * static_cast<float>(code); }

float f32(Block b, int /*i*/) { return b.at<float>(0); }
float f16(Block b, int /*i*/) { return b.half(0); }
float bf16(Block b, int /*i*/) { return bf16_to_f32(b.at<std::uint16_t>(0)); }
float i32(Block b, int /*i*/) { return static_cast<float>(b.at<std::int32_t>(0)); }
float q4_0(Block b, int i) { return times(b.half(0), b.nibble(2, i) - 8); }
float q4_1(Block b, int i) { return times(b.half(0), b.nibble(4, i)) + b.half(2); }
float q5_0(Block b, int i) { return times(b.half(0), b.nibble(6, i) + 16 * b.fifth_bit(2, i) - 16); }
float q5_1(Block b, int i) { return times(b.half(0), b.nibble(8, i) + 16 * b.fifth_bit(4, i)) + b.half(2); }
float q8_0(Block b, int i) { return times(b.half(0), b.at<std::int8_t>(2 + i)); }
float iq4_nl(Block b, int i) { return times(b.half(0), kIq4Values[b.nibble(2, i)]); }
float mxfp4(Block b, int i) {
  return times(std::ldexp(1.0F, b.at<std::uint8_t>(0) - 128), kMxfp4Values[b.nibble(1, i)]);
}

float q2_k(Block b, int i) {
  const int group = i / 16;
  return times(times(b.half(80), b.bits(group, 4, 0)), b.plane(16, 2, i)) -
         times(b.half(82), b.bits(group, 4, 1));
}

float q3_k(Block b, int i) {
  const int group = i / 16;
  const int scale = b.bits(96 + group % 8, 4, group / 8) + 16 * b.bits(104 + group % 4, 2, group / 4) - 32;
  return times(times(b.half(108), scale), b.plane(32, 2, i) + 4 * b.plane(0, 1, i) - 4);
}

float scaled_minus_minimum(Block b, int i, int code) {
  return times(times(b.half(0), b.six_bits(0, i / 32)), code) - times(b.half(2), b.six_bits(1, i / 32));
}
float q4_k(Block b, int i) { return scaled_minus_minimum(b, i, b.plane(16, 4, i)); }
float q5_k(Block b, int i) { return scaled_minus_minimum(b, i, b.plane(48, 4, i) + 16 * b.plane(16, 1, i)); }

float q6_k(Block b, int i) {
  const int code = b.bits(64 * (i / 128) + i % 64, 4, i / 64 % 2) + 16 * b.plane(128, 2, i) - 32;
  return times(times(b.half(208), b.at<std::int8_t>(192 + i / 16)), code);
}

float iq4_xs(Block b, int i) {
  const int j = i / 32;
  const int scale = b.bits(4 + j / 2, 4, j % 2) + 16 * ((b.at<std::uint16_t>(2) >> (2 * j)) & 3) - 32;
  return times(times(b.half(0), scale), kIq4Values[b.nibble(8 + 16 * j, i % 32)]);
}

template <float (*Value)(Block, int)>
void decode(DType dtype, const std::byte* source, std::span<float> values) {
  const DTypeInfo type = info(dtype);
  for (float* out = values.data(); out < values.data() + values.size(); source += type.block_bytes) {
    for (int i = 0; i < type.block_size; ++i) *out++ = Value(Block(source), i);
  }
}

}  // namespace

void dequantize(DType dtype, const std::byte* source, std::span<float> values) noexcept {
  switch (dtype) {
    case DType::kF32: return decode<f32>(dtype, source, values);
    case DType::kF16: return decode<f16>(dtype, source, values);
    case DType::kBF16: return decode<bf16>(dtype, source, values);
    case DType::kI32: return decode<i32>(dtype, source, values);
    case DType::kQ4_0: return decode<q4_0>(dtype, source, values);
    case DType::kQ4_1: return decode<q4_1>(dtype, source, values);
    case DType::kQ5_0: return decode<q5_0>(dtype, source, values);
    case DType::kQ5_1: return decode<q5_1>(dtype, source, values);
    case DType::kQ8_0: return decode<q8_0>(dtype, source, values);
    case DType::kQ2_K: return decode<q2_k>(dtype, source, values);
    case DType::kQ3_K: return decode<q3_k>(dtype, source, values);
    case DType::kQ4_K: return decode<q4_k>(dtype, source, values);
    case DType::kQ5_K: return decode<q5_k>(dtype, source, values);
    case DType::kQ6_K: return decode<q6_k>(dtype, source, values);
    case DType::kIQ4_NL: return decode<iq4_nl>(dtype, source, values);
    case DType::kIQ4_XS: return decode<iq4_xs>(dtype, source, values);
    case DType::kMXFP4: return decode<mxfp4>(dtype, source, values);
  }
}

}  // namespace keel
