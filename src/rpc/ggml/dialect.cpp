#include "rpc/ggml/dialect.h"

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/strings.h"

namespace keel::worker::ggml {
namespace {

constexpr std::array<Dialect, 6> kDialects = {
    {{4, 0, 0}, {4, 0, 1}, {4, 0, 2}, {4, 0, 3}, {5, 0, 0}, {5, 1, 0}}};

/// In the order of their numbers in the latest dialect.
constexpr std::string_view kOpNames =
    "NONE DUP ADD ADD_ID ADD1 ACC SUB MUL DIV SQR SQRT LOG SIN COS SUM SUM_ROWS CUMSUM MEAN ARGMAX "
    "COUNT_EQUAL REPEAT REPEAT_BACK CONCAT SILU_BACK NORM RMS_NORM RMS_NORM_BACK GROUP_NORM L2_NORM "
    "MUL_MAT MUL_MAT_ID OUT_PROD SCALE SET CPY CONT RESHAPE VIEW PERMUTE TRANSPOSE GET_ROWS GET_ROWS_BACK "
    "SET_ROWS DIAG DIAG_MASK_INF DIAG_MASK_ZERO SOFT_MAX SOFT_MAX_BACK ROPE ROPE_BACK CLAMP "
    "CONV_TRANSPOSE_1D IM2COL IM2COL_BACK IM2COL_3D COL2IM_1D CONV_2D CONV_3D CONV_2D_DW "
    "CONV_TRANSPOSE_2D POOL_1D POOL_2D POOL_2D_BACK UPSCALE PAD PAD_REFLECT_1D ROLL ARANGE "
    "TIMESTEP_EMBEDDING ARGSORT TOP_K LEAKY_RELU TRI FILL FLASH_ATTN_EXT FLASH_ATTN_BACK SSM_CONV "
    "SSM_SCAN WIN_PART WIN_UNPART GET_REL_POS ADD_REL_POS RWKV_WKV6 GATED_LINEAR_ATTN RWKV_WKV7 SOLVE_TRI "
    "GATED_DELTA_NET LIGHTNING_INDEXER DSV4_HC_COMB DSV4_HC_PRE DSV4_HC_POST UNARY MAP_CUSTOM1 "
    "MAP_CUSTOM2 MAP_CUSTOM3 CUSTOM CROSS_ENTROPY_LOSS CROSS_ENTROPY_LOSS_BACK OPT_STEP_ADAMW "
    "OPT_STEP_SGD GLU";

Dialect first_with(std::string_view op) {
  if (op == "COL2IM_1D") return {4, 0, 1};
  if (op == "LIGHTNING_INDEXER") return {4, 0, 2};
  return op.starts_with("DSV4_HC_") ? Dialect{4, 0, 3} : kDialects.front();
}

}  // namespace

std::span<const Dialect> Dialect::all() { return kDialects; }

Result<Dialect> Dialect::named(std::string_view name) {
  std::vector<std::string> names;
  for (const Dialect& dialect : kDialects) {
    if (names.emplace_back(dialect.name()) == name) return dialect;
  }
  return error(kInvalid, "'{}' is not supported. There are keel, {}.", printable(name), join(names, ", "));
}

std::string Dialect::name() const { return fmt::format("ggml-{}.{}.{}", major, minor, patch); }

std::string_view Dialect::op_name(std::uint32_t number) const {
  static const auto tables = [] {
    std::array<std::vector<std::string_view>, kDialects.size()> all;
    for (std::size_t i = 0; i < all.size(); ++i) {
      all[i] = split(kOpNames, ' ');
      std::erase_if(all[i], [&](std::string_view op) { return kDialects[i] < first_with(op); });
    }
    return all;
  }();
  const auto& names = tables.at(std::ranges::find(kDialects, *this) - kDialects.begin());
  return number < names.size() ? names[number] : std::string_view();
}

}  // namespace keel::worker::ggml
