#include "conformance/random_data.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/byte_order.h"
#include "tensor/codecs.h"
#include "tensor/half.h"
#include "tensor/traits.h"

namespace keel::conformance {
namespace {

/// A code of E4M3 with an exponent near that of `size`, as far as the type reaches.
std::byte random_e4m3(float size, Random& random) {
  const float dithered = size * (1 + static_cast<float>(random.between(0, 15)) / 16);
  const auto exponent = std::clamp<std::int64_t>(std::ilogb(dithered) + 7 + random.between(-1, 1), 0, 14);
  return static_cast<std::byte>(exponent << 3 | (random.next() & 0x87));
}

/// Gives the floats of a field random values near `scale`, and leaves any other field as it is.
void randomize_floats(const BlockField& field, float scale, Random& random, std::byte* bytes) {
  switch (field.kind) {
    case FieldKind::kF16Scale: store(bytes, f32_to_f16(scale * random.unit())); break;
    case FieldKind::kF32Scale: store(bytes, scale * random.unit()); break;
    case FieldKind::kE8M0Scale:
      *bytes = static_cast<std::byte>(128 + std::ilogb(scale) + random.between(-1, 1));
      break;
    case FieldKind::kE4M3Scales:
      std::generate_n(bytes, field.size, [&] { return random_e4m3(scale, random) & std::byte{0x7F}; });
      break;
    case FieldKind::kSpreadScale:
      for (unsigned half = f32_to_f16(scale * random.unit()), at = 0; at < field.size; half >>= 4, at += 2)
        store(bytes + at,
              static_cast<std::uint16_t>((load<std::uint16_t>(bytes + at) & 0xFFFU) | half << 12));
      break;
    case FieldKind::kE4M3Values:
      // In a block with a scale, the values take the widest range that no permitted rounding changes.
      std::generate_n(bytes, field.size, [&] {
        return random_e4m3(
            field.offset == 0 ? scale : std::ldexp(1.0F, static_cast<int>(random.between(-1, 7))), random);
      });
      break;
    case FieldKind::kBytes:
    case FieldKind::kShorts:
    case FieldKind::kWords:
    case FieldKind::kFifthBits:
    case FieldKind::kBytesAndWords: break;
  }
}

Bytes random_blocks(const TensorType& type, float scale, Random& random) {
  Bytes bytes(type.bytes());
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random.next());
  const BlockFields& fields = traits_of(type.dtype).fields;
  for (std::size_t block = 0; block < bytes.size(); block += fields.bytes()) {
    for (const BlockField& field : fields)
      randomize_floats(field, scale, random, &bytes[block + field.offset]);
  }
  return bytes;
}

float measure_at_unit_scale(DType dtype) {
  constexpr std::size_t kBlocks = 256;
  std::vector<float> values(kBlocks * info(dtype).block_size);
  Random random(0);
  dequantize(dtype, random_blocks({dtype, {std::ssize(values)}}, 1, random).data(), values);
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0F) /
                   static_cast<float>(values.size()));
}

float magnitude_at_unit_scale(DType dtype) {
  static const auto magnitudes = [] {
    std::array<float, std::size(kDTypes)> all{};
    std::ranges::transform(kDTypes, all.begin(),
                           [](DType each) { return is_quantized(each) ? measure_at_unit_scale(each) : 1; });
    return all;
  }();
  return magnitudes[std::ranges::find(kDTypes, dtype) - std::begin(kDTypes)];
}

}  // namespace

Random::Random(std::string_view seed) {
  for (const char letter : seed) state_ = next() ^ static_cast<unsigned char>(letter);
}

// SplitMix64.
std::uint64_t Random::next() {
  std::uint64_t bits = state_ += 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

std::int64_t Random::between(std::int64_t low, std::int64_t high) {
  return low + static_cast<std::int64_t>(next() % static_cast<std::uint64_t>(high - low + 1));
}

float Random::unit() { return (static_cast<float>(next() >> 40) * 0x1p-23F - 1) * 1.7320508F; }

Bytes random_tensor(const TensorType& type, float magnitude, Random& random) {
  if (is_quantized(type.dtype))
    return random_blocks(type, magnitude / magnitude_at_unit_scale(type.dtype), random);
  Bytes bytes(type.bytes());
  if (type.dtype == DType::kI32) {
    for (std::size_t i = 0; i < bytes.size(); i += 4)
      store(&bytes[i], static_cast<std::int32_t>(magnitude * random.unit()));
    return bytes;
  }
  std::vector<float> values(static_cast<std::size_t>(type.shape.element_count()));
  std::generate(values.begin(), values.end(), [&] { return magnitude * random.unit(); });
  quantize(type.dtype, values, bytes.data());
  return bytes;
}

void fill_codes(DType dtype, std::byte pattern, std::byte* block) {
  for (const BlockField& field : traits_of(dtype).fields) {
    if (!field.holds_floats()) std::fill_n(block + field.offset, field.size, pattern);
  }
}

}  // namespace keel::conformance
