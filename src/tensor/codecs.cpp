#include "tensor/codecs.h"

#include "tensor/codecs/codec.h"

namespace keel {
namespace {

const Codec* find_codec(DType dtype) {
  switch (dtype) {
#define KEEL_DTYPE(name, ...) \
  case DType::k##name: {      \
    return &k##name##Codec;   \
  }
#include "tensor/dtypes.def"
  }
  return nullptr;
}

}  // namespace

void dequantize(DType dtype, const std::byte* source, std::span<float> values) noexcept {
  if (const Codec* codec = find_codec(dtype)) codec->decode(source, values);
}

bool can_quantize(DType dtype) {
  const Codec* codec = find_codec(dtype);
  return codec != nullptr && codec->encode != nullptr;
}

void quantize(DType dtype, std::span<const float> values, std::byte* destination, const float* importance) {
  const Codec* codec = find_codec(dtype);
  if (codec != nullptr && codec->encode != nullptr) codec->encode(values, importance, destination);
}

}  // namespace keel
