#include "tensor/codecs.h"

#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include "keel/tensor/tensor_type.h"
#include "support/status_checks.h"
#include "tensor/half.h"

namespace keel {
namespace {

using Bytes = std::vector<std::byte>;

Bytes noise(std::size_t size) {
  Bytes bytes(size);
  std::uint32_t state = 1;
  for (std::byte& byte : bytes) byte = static_cast<std::byte>((state = state * 1664525 + 1013904223) >> 24);
  return bytes;
}

/// Between the host's byte order and little-endian.
Bytes little_endian(DType dtype, Bytes bytes) {
  if (std::endian::native == std::endian::big) swap_byte_order(dtype, bytes);
  return bytes;
}

/// FNV-1a.
std::uint32_t digest(const Bytes& bytes) {
  std::uint32_t hash = 0x811C9DC5;
  for (const std::byte byte : bytes) hash = (hash ^ static_cast<std::uint32_t>(byte)) * 16777619;
  return hash;
}

Bytes encode(DType dtype, const std::vector<float>& values) {
  Bytes bytes(bytes_of(dtype, std::ssize(values)));
  quantize(dtype, values, bytes.data());
  return bytes;
}

// The digests in these two tests come from Python's gguf package, given the same bytes and values.

TEST(Codecs, DecodeExactlyAsTheGgufPackageDoes) {
  const std::vector<std::pair<DType, std::uint32_t>> recorded = {
      {DType::kQ4_0, 0x2EEADF2B},    {DType::kQ4_1, 0x462FF459},    {DType::kQ5_0, 0x14E12EDB},
      {DType::kQ5_1, 0x02DC5945},    {DType::kQ8_0, 0x5BBED925},    {DType::kQ2_K, 0x95D2D6F3},
      {DType::kQ3_K, 0x154E2581},    {DType::kQ4_K, 0xCCC6AA13},    {DType::kQ5_K, 0xF5548929},
      {DType::kQ6_K, 0x63C8D825},    {DType::kIQ4_NL, 0x4EA1D841},  {DType::kIQ4_XS, 0x20D522E8},
      {DType::kMXFP4, 0xC039E385},   {DType::kIQ2_XXS, 0x3632A239}, {DType::kIQ2_XS, 0xB0209FFF},
      {DType::kIQ3_XXS, 0x2633CB4D}, {DType::kIQ1_S, 0x2454194F},   {DType::kIQ3_S, 0x36D7C758},
      {DType::kIQ2_S, 0x5C0673A7},   {DType::kIQ1_M, 0x0139ABC9},   {DType::kTQ1_0, 0x28E29AD7},
      {DType::kTQ2_0, 0x4DB7DA61},   {DType::kNVFP4, 0x2ED53833},   {DType::kQ1_0, 0x5F5679C5},
      {DType::kQ2_0, 0x96DFBC5E},    {DType::kF8_E4M3, 0x28607C34},
  };
  for (const auto& [dtype, expected] : recorded) {
    std::vector<float> values(8 * static_cast<std::size_t>(info(dtype).block_size));
    dequantize(dtype, little_endian(dtype, noise(8 * info(dtype).block_bytes)).data(), values);
    for (float& value : values) value = std::isfinite(value) && value != 0 ? value : 0;
    EXPECT_EQ(digest(little_endian(DType::kF32, encode(DType::kF32, values))), expected) << info(dtype).name;
  }
}

TEST(Codecs, EncodeExactlyAsTheGgufPackageDoes) {
  const std::vector<std::pair<DType, std::uint32_t>> recorded = {
      {DType::kF16, 0xA43EBA1C},  {DType::kBF16, 0xAA59ED43}, {DType::kQ4_0, 0xC7EBE473},
      {DType::kQ4_1, 0x7F0B7778}, {DType::kQ5_0, 0xB53A03CF}, {DType::kQ5_1, 0x1A7811AF},
      {DType::kQ8_0, 0x0C52DFA9},
  };
  std::vector<float> values;
  for (const std::byte byte : noise(256)) values.push_back((static_cast<float>(byte) - 120.25F) * 0.37F);
  for (const auto& [dtype, expected] : recorded) {
    EXPECT_EQ(digest(little_endian(dtype, encode(dtype, values))), expected) << info(dtype).name;
  }
}

TEST(Codecs, KeepZerosAndDoNotHideNaN) {
  for (const DTypeInfo& type : all_dtypes()) {
    if (!can_quantize(type.dtype)) continue;
    std::vector<float> values(512);
    values[296] = std::numeric_limits<float>::quiet_NaN();
    dequantize(type.dtype, encode(type.dtype, values).data(), values);
    EXPECT_EQ(values[3], 0) << type.name;
    EXPECT_TRUE(std::isnan(values[296])) << type.name;
  }
}

TEST(Codecs, SwapOnlyTheMultiByteFields) {
  const auto moved = [](DType dtype) {
    Bytes block(info(dtype).block_bytes);
    for (std::size_t i = 0; i < block.size(); ++i) block[i] = static_cast<std::byte>(i);
    swap_byte_order(dtype, block);
    std::vector<int> sources;
    for (std::size_t i = 0; i < block.size(); ++i) {
      if (block[i] != static_cast<std::byte>(i)) sources.push_back(static_cast<int>(block[i]));
    }
    return sources;
  };
  EXPECT_EQ(moved(DType::kF32), (std::vector{3, 2, 1, 0}));
  EXPECT_EQ(moved(DType::kQ5_1), (std::vector{1, 0, 3, 2, 7, 6, 5, 4}));
  EXPECT_EQ(moved(DType::kQ2_K), (std::vector{81, 80, 83, 82}));
  EXPECT_EQ(moved(DType::kQ6_K), (std::vector{209, 208}));
  EXPECT_TRUE(moved(DType::kMXFP4).empty());
  const std::vector<int> alternating = moved(DType::kIQ2_XXS);
  EXPECT_EQ(std::vector(alternating.begin(), alternating.begin() + 8),
            (std::vector{1, 0, 9, 8, 7, 6, 17, 16}));
}

TEST(Half, EveryValueSurvivesAndEveryMidpointRoundsToEven) {
  for (std::uint16_t half = 0; half < 0x7BFF; ++half) {
    const float low = f16_to_f32(half);
    const float middle = (low + f16_to_f32(half + 1)) / 2;
    ASSERT_EQ(f32_to_f16(-low), half | 0x8000);
    ASSERT_EQ(f32_to_f16(middle), half + half % 2);
    ASSERT_EQ(f32_to_f16(std::nextafter(middle, 0.0F)), half);
    ASSERT_EQ(f32_to_f16(std::nextafter(middle, 1e9F)), half + 1);
  }
  EXPECT_EQ(f16_to_f32(1), 0x1p-24F);
  EXPECT_EQ(f32_to_f16(65519), 0x7BFF);
  EXPECT_EQ(f32_to_f16(65520), 0x7C00);
  EXPECT_TRUE(std::isinf(f16_to_f32(0x7C00)));
}

TEST(Codecs, Q6_KFavoursAColumnOfLargeValues) {
  // As in GPT-2's output matrix, whose few columns of large values decide most of each logit.
  const Bytes bytes = noise(1 << 18);
  std::vector<float> values(bytes.size() / 4);
  for (std::size_t i = 0; i < bytes.size(); ++i) values[i / 4] += static_cast<float>(bytes[i]) - 127.5F;
  for (std::size_t i = 0; i < values.size(); i += 16) values[i] = 450 + values[i] / 4;
  std::vector<float> rounded(values.size());
  dequantize(DType::kQ6_K, encode(DType::kQ6_K, values).data(), rounded);
  std::array<double, 16> errors{};
  for (std::size_t i = 0; i < values.size(); ++i) errors[i % 16] += std::pow(rounded[i] - values[i], 2);
  EXPECT_LT(errors[0] / errors[1], 0.25);
}

TEST(TensorType, RefusesWhatCannotBeStored) {
  using test::fails_with;
  const auto check = [](DType dtype, const Shape& shape) { return TensorType{dtype, shape}.validate(); };
  EXPECT_EQ((TensorType{DType::kQ4_K, {3, 512}}).bytes(), 864U);
  EXPECT_TRUE(
      fails_with(check(DType::kQ4_K, {3, 576}), StatusCode::kInvalidArgument, {"576", "Q4_K", "256"}));
  EXPECT_TRUE(fails_with(check(DType::kF32, {1, 2, 3, 4, 5}), StatusCode::kInvalidArgument, {"axes"}));
  EXPECT_TRUE(fails_with(check(DType::kF32, {2, 0}), StatusCode::kInvalidArgument));
  EXPECT_TRUE(fails_with(check(DType::kF32, {1LL << 32, 1LL << 32}), StatusCode::kOutOfRange));
  EXPECT_TRUE(fails_with(check(DType{4}, {32}), StatusCode::kUnsupported));
  EXPECT_EQ(dtype_from_name("iq4_Nl"), DType::kIQ4_NL);
  EXPECT_FALSE(dtype_from_id(1000));
}

}  // namespace
}  // namespace keel
