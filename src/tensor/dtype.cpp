#include "keel/tensor/dtype.h"

#include <algorithm>
#include <array>

#include "tensor/traits.h"

namespace keel {
namespace {

static_assert(std::ranges::is_sorted(kDTypes), "The rows of dtypes.def must be in the order of their ids");

constexpr std::array kInfos = {
#define KEEL_DTYPE(name, ...) dtype_rows::k##name.info,
#include "tensor/dtypes.def"
};
constexpr const DTypeInfo& kUnknown = dtype_rows::kUnknown.info;

constexpr auto kById = [] {
  std::array<const DTypeInfo*, kDTypeIds> table{};
  table.fill(&kUnknown);
  for (const DTypeInfo& type : kInfos) table[static_cast<std::size_t>(type.dtype)] = &type;
  return table;
}();

}  // namespace

std::span<const DTypeInfo> all_dtypes() noexcept { return kInfos; }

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
  for (const DTypeInfo& type : kInfos) {
    if (std::equal(name.begin(), name.end(), type.name.begin(), type.name.end(), same_letter))
      return type.dtype;
  }
  return std::nullopt;
}

}  // namespace keel
