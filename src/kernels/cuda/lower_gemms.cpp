#include "kernels/cuda/lower_gemms.h"

#include <algorithm>
#include <map>

#include "kernels/gpu/lowering.h"

namespace keel::cuda {
namespace {

using gpu::Arguments;
using gpu::kPanelRows;
using gpu::Launch;
using gpu::Matrix;
using gpu::Operand;
using gpu::pieces;
using gpu::rows;

bool is_many(const Arguments& with) { return rows(with.a) > kFewTokens; }

class GemmLowering {
 public:
  GemmLowering(gpu::LaunchListBuilder& builder, const Node& x, const Launch& common,
               const Abilities& abilities)
      : builder_(builder), x_(x), common_(common), abilities_(abilities) {}

  /// For one matrix, or for the two of a gate.
  void add_gemms(std::span<const Matrix> matrices) {
    const View& first = matrices[0].panels.view;
    const DType dtype = gemm_type(matrices[0].dtype);
    const auto depth = round_up<std::int64_t>(first.shape[3], gpu::kSlice);
    const RoundedX& x = rounded_x(dtype, depth);
    const std::int64_t piece = piece_rows(first.shape[2], bytes_of(dtype, depth));
    Operand expanded = builder_.temporary({dtype, {depth, piece}});

    Launch finish = with_epilogue(common_, matrices);
    finish.variant = {"finish"};
    finish.groups = [](const Arguments& with) { return is_many(with) ? gpu::group_per_chunk(with) : 0; };
    finish.operands[kResult] = token_rows(DType::kF32, piece);
    finish.operands[kA] = x.values;
    finish.operands[kB] = matrices.size() > 1 ? token_rows(DType::kF32, piece) : Operand();
    finish.operands[kD] = x.factors;

    const auto all_rows = std::int64_t{gpu::most_panels(first)} * kPanelRows;
    for (std::int64_t row = 0; row < all_rows; row += piece) {
      for (std::size_t i = 0; i < matrices.size(); ++i) {
        Operand& sums = finish.operands[i == 0 ? kResult : kB];
        sums.view.shape[3] = expanded.view.shape[3] = static_cast<U32>(std::min(piece, all_rows - row));
        add_gemm(matrices[i], static_cast<U32>(row / kPanelRows), x.values, expanded, sums);
      }
      finish.settings.count = static_cast<U32>(row) - first.first_row % kPanelRows;
      builder_.add(finish);
    }
  }

 private:
  struct RoundedX {
    Operand values;
    Operand factors;
  };

  /// A temporary with a row of this size for each token.
  Operand token_rows(DType dtype, std::int64_t size) {
    TensorType type{dtype, x_.type.shape};
    type.shape[type.shape.rank() - 1] = size;
    return builder_.temporary(type, x_.extent);
  }

  /// The type to which cuBLAS's operands are rounded.
  DType gemm_type(DType weights) const {
    if (!abilities_.tensor_cores || weights == DType::kF32) return DType::kF32;
    if (gpu::suits_f16(weights)) return DType::kF16;
    return abilities_.bf16 ? DType::kBF16 : DType::kF32;
  }

  const RoundedX& rounded_x(DType dtype, std::int64_t depth) {
    const auto [found, is_new] = rounded_.try_emplace(dtype);
    if (!is_new) return found->second;
    found->second = {token_rows(dtype, depth), token_rows(DType::kF32, 1)};
    Launch launch = common_;
    launch.variant = {"round_rows"};
    launch.groups = [](const Arguments& with) { return is_many(with) ? rows(with.a) : 0; };
    launch.operands[kResult] = found->second.values;
    launch.operands[kD] = found->second.factors;
    builder_.add(std::move(launch));
    return found->second;
  }

  /// How many rows are decoded at once. It does not depend on where in a panel the matrix starts.
  std::int64_t piece_rows(std::int64_t matrix_rows, std::size_t row_bytes) const {
    const std::size_t panel_bytes =
        kPanelRows * std::max(row_bytes, bytes_of(DType::kF32, x_.type.shape.row_count()));
    const std::size_t panels = pieces(matrix_rows, kPanelRows) + 1;
    const std::size_t count =
        pieces(panels, std::max<std::size_t>(abilities_.expanded_bytes / panel_bytes, 1));
    return static_cast<std::int64_t>(pieces(panels, count) * kPanelRows);
  }

  void add_gemm(const Matrix& matrix, U32 first_panel, const Operand& x, const Operand& expanded,
                const Operand& sums) {
    const auto slices = [](const Arguments& with) {
      return is_many(with) ? pieces(rows(with.result) / gpu::kSlice * with.result.shape[3] / 4, kBlockThreads)
                           : 0;
    };
    builder_.add({{.kernel = "expand", .build_name = info(matrix.dtype).name},
                  slices,
                  {expanded, x, matrix.panels},
                  {.count = first_panel}});
    builder_.add({{kGemm},
                  [](const Arguments& with) -> std::size_t { return is_many(with) ? 1 : 0; },
                  {sums, x, expanded}});
  }

  gpu::LaunchListBuilder& builder_;
  const Node& x_;
  const Launch& common_;
  const Abilities& abilities_;
  std::map<DType, RoundedX> rounded_;
};

}  // namespace

Launch with_epilogue(Launch launch, std::span<const Matrix> matrices) {
  launch.more.resize(kPlaces - kMore);
  for (std::size_t i = 0; i < matrices.size(); ++i) {
    launch.more[kMatrix - kMore + i] = matrices[i].panels;
    launch.more[kBias - kMore + i] = matrices[i].bias;
    launch.more[kProduct - kMore + i] = matrices[i].result;
  }
  return launch;
}

void lower_gemms(gpu::LaunchListBuilder& builder, const gpu::ProductChain& chain, const Launch& common,
                 std::span<const Matrix> matrices, const Abilities& abilities) {
  GemmLowering lowering(builder, builder.graph()[chain.x], common, abilities);
  const std::size_t together = chain.gate ? 2 : 1;
  for (std::size_t i = 0; i < matrices.size(); i += together)
    lowering.add_gemms(matrices.subspan(i, together));
}

}  // namespace keel::cuda
