#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/byte_order.h"
#include "tensor/half.h"
#include "tensor/traits.h"

// What the files of this folder share. Each file defines the codecs of one family of types.

namespace keel {

/// Converts whole blocks of one type from and to floats.
struct Codec {
  void (*decode)(const std::byte* source, std::span<float> values);
  /// Is null for a type that Keel only reads.
  void (*encode)(std::span<const float> values, const float* importance, std::byte* destination) = nullptr;
};

// The linker reports a row of the table that has no codec, such as "undefined reference to kQ4_0Codec".
#define KEEL_DTYPE(name, ...) extern const Codec k##name##Codec;
#include "tensor/dtypes.def"

/// Reads the fields of one block by byte offset. In all codecs, `i` is the index of a value in its block.
class BlockReader {
 public:
  explicit BlockReader(const std::byte* bytes) : bytes_(bytes) {}

  template <class T>
  T at(int offset) const {
    return load<T>(bytes_ + offset);
  }
  float half(int offset) const { return f16_to_f32(at<std::uint16_t>(offset)); }
  int byte(int offset) const { return at<std::uint8_t>(offset); }
  /// The `index`-th group of `width` bits in one byte.
  int bits(int offset, int width, int index) const {
    return (at<std::uint8_t>(offset) >> (width * index)) & ((1 << width) - 1);
  }
  /// Values 0 to 15 are the low nibbles of 16 bytes, and 16 to 31 the high ones.
  int nibble(int offset, int i) const { return bits(offset + i % 16, 4, i / 16); }

 private:
  const std::byte* bytes_;
};

inline float scaled(float scale, int code) { return scale * static_cast<float>(code); }

/// Makes `Codec::decode` from a function that returns value `i` of a block.
template <DType Type, float (*ValueAt)(BlockReader, int i)>
void decode_blocks(const std::byte* source, std::span<float> values) {
  constexpr DTypeInfo kType = traits_of(Type).info;
  for (float* out = values.data(); out < values.data() + values.size(); source += kType.block_bytes) {
    for (int i = 0; i < kType.block_size; ++i) *out++ = ValueAt(BlockReader(source), i);
  }
}

/// Makes `Codec::encode` from a function that writes one block, given a std::span of the block's size.
/// The function may also take the importance of those values, which is null if it is unknown.
template <DType Type, auto EncodeBlock>
void encode_blocks(std::span<const float> values, const float* importance, std::byte* destination) {
  constexpr DTypeInfo kType = traits_of(Type).info;
  for (; !values.empty(); values = values.subspan(kType.block_size), destination += kType.block_bytes) {
    const auto block = values.first<kType.block_size>();
    if constexpr (requires { EncodeBlock(block, destination); }) {
      EncodeBlock(block, destination);
    } else {
      EncodeBlock(block, importance, destination);
      if (importance != nullptr) importance += kType.block_size;
    }
  }
}

/// The codec of a type that Keel reads and writes.
template <DType Type, auto ValueAt, auto EncodeBlock>
constexpr Codec make_codec() {
  return {decode_blocks<Type, ValueAt>, encode_blocks<Type, EncodeBlock>};
}

/// The codec of a type that Keel only reads.
template <DType Type, auto ValueAt>
constexpr Codec make_codec() {
  return {decode_blocks<Type, ValueAt>};
}

}  // namespace keel
