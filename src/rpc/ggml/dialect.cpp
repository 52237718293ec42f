#include "rpc/ggml/dialect.h"

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/strings.h"
#include "rpc/ggml/names.h"

namespace keel::worker::ggml {
namespace {

// Each row has the version, the number of commands, and the ops that are missing.
// clang-format off
constexpr auto kDialects = std::to_array<Dialect>({
    {4, 0, 0, 17, "COL2IM_1D LIGHTNING_INDEXER DSV4_HC_COMB DSV4_HC_PRE DSV4_HC_POST TOP_K_MASK SLEEP SIGMOID_BACK"},
    {4, 0, 1, 17, "LIGHTNING_INDEXER DSV4_HC_COMB DSV4_HC_PRE DSV4_HC_POST TOP_K_MASK SLEEP SIGMOID_BACK"},
    {4, 0, 2, 17, "DSV4_HC_COMB DSV4_HC_PRE DSV4_HC_POST TOP_K_MASK SLEEP SIGMOID_BACK"},
    {4, 0, 3, 17, "TOP_K_MASK SLEEP SIGMOID_BACK"},
    {5, 0, 0, 18, "TOP_K_MASK SLEEP SIGMOID_BACK"},
    {5, 1, 0, 18, "TOP_K_MASK SLEEP SIGMOID_BACK"},
    {10, 0, 0, 23, "ADD1 DIAG_MASK_INF DIAG_MASK_ZERO SLEEP SIGMOID_BACK"},
    {10, 0, 1, 23, "ADD1 DIAG_MASK_INF DIAG_MASK_ZERO SIGMOID_BACK"},
    {10, 0, 2, 23, "ADD1 DIAG_MASK_INF DIAG_MASK_ZERO"},
});
// clang-format on

using Names = std::vector<std::string_view>;

std::string_view name_among(const Names& names, std::uint64_t number) {
  return number < names.size() && names[number] != "-" ? names[number] : std::string_view();
}

template <const std::string_view& Text>
std::string_view name_in(std::uint64_t number) {
  static const Names names = split(Text, ' ');
  return name_among(names, number);
}

}  // namespace

std::span<const Dialect> Dialect::all() { return kDialects; }

Result<Dialect> Dialect::named(std::string_view name) {
  if (name == "ggml") return kDialects.back();
  std::vector<std::string> names;
  for (const Dialect& dialect : kDialects) {
    if (names.emplace_back(dialect.name()) == name) return dialect;
  }
  return error(kInvalid, "'{}' is not supported. There are keel, ggml, {}.", printable(name),
               join(names, ", "));
}

std::string Dialect::name() const { return fmt::format("ggml-{}.{}.{}", major, minor, patch); }

std::string_view Dialect::op_name(std::uint32_t number) const {
  static const auto tables = [] {
    std::array<Names, kDialects.size()> all;
    for (std::size_t i = 0; i < all.size(); ++i) {
      all[i] = split(kOpNames, ' ');
      for (const std::string_view op : split(kDialects[i].missing_ops, ' ')) std::erase(all[i], op);
    }
    return all;
  }();
  const auto* const row = std::ranges::find(kDialects, missing_ops, &Dialect::missing_ops);
  return name_among(tables.at(row - kDialects.begin()), number);
}

std::string_view Dialect::command_name(std::uint32_t number) const {
  return number < commands ? name_in<kCommandNames>(number) : std::string_view();
}

std::string_view type_name(std::uint64_t number) { return name_in<kTypeNames>(number); }
std::string_view unary_name(std::uint32_t number) { return name_in<kUnaryNames>(number); }
std::string_view glu_name(std::uint32_t number) { return name_in<kGluNames>(number); }

}  // namespace keel::worker::ggml
