#include "keel/tensor/dtype.h"

#include <algorithm>
#include <array>

namespace keel {
namespace {

constexpr std::array<DTypeInfo, 17> kTypes = {{
    {DType::kF32, "F32", 1, 4},
    {DType::kF16, "F16", 1, 2},
    {DType::kQ4_0, "Q4_0", 32, 18},
    {DType::kQ4_1, "Q4_1", 32, 20},
    {DType::kQ5_0, "Q5_0", 32, 22},
    {DType::kQ5_1, "Q5_1", 32, 24},
    {DType::kQ8_0, "Q8_0", 32, 34},
    {DType::kQ2_K, "Q2_K", 256, 84},
    {DType::kQ3_K, "Q3_K", 256, 110},
    {DType::kQ4_K, "Q4_K", 256, 144},
    {DType::kQ5_K, "Q5_K", 256, 176},
    {DType::kQ6_K, "Q6_K", 256, 210},
    {DType::kIQ4_NL, "IQ4_NL", 32, 18},
    {DType::kIQ4_XS, "IQ4_XS", 256, 136},
    {DType::kI32, "I32", 1, 4},
    {DType::kBF16, "BF16", 1, 2},
    {DType::kMXFP4, "MXFP4", 32, 17},
}};
constexpr DTypeInfo kUnknown = {DType{0xFFFF}, "unknown", 1, 0};

constexpr auto kById = [] {
  std::array<const DTypeInfo*, static_cast<std::size_t>(kTypes.back().dtype) + 1> table{};
  table.fill(&kUnknown);
  for (const DTypeInfo& type : kTypes) table[static_cast<std::size_t>(type.dtype)] = &type;
  return table;
}();

}  // namespace

std::span<const DTypeInfo> all_dtypes() noexcept { return kTypes; }

const DTypeInfo& info(DType dtype) noexcept {
  const auto id = static_cast<std::size_t>(dtype);
  return id < kById.size() ? *kById[id] : kUnknown;
}

std::optional<DType> dtype_from_id(std::uint32_t id) noexcept {
  if (id >= kById.size() || kById[id] == &kUnknown) return std::nullopt;
  return kById[id]->dtype;
}

std::optional<DType> dtype_from_name(std::string_view name) noexcept {
  const auto same_letter = [](char given, char upper) {
    return (given >= 'a' && given <= 'z' ? given - 'a' + 'A' : given) == upper;
  };
  for (const DTypeInfo& type : kTypes) {
    if (std::equal(name.begin(), name.end(), type.name.begin(), type.name.end(), same_letter))
      return type.dtype;
  }
  return std::nullopt;
}

}  // namespace keel
