#include "kernels/cuda/lower_products.h"

#include <algorithm>
#include <limits>
#include <map>

#include "kernels/gpu/lowering.h"
#include "tensor/traits.h"

namespace keel::cuda {
namespace {

using gpu::Arguments;
using gpu::kPanelRows;
using gpu::Launch;
using gpu::Operand;
using gpu::pieces;
using gpu::rows;

bool is_many(const Arguments& with) { return rows(with.a) > with.few_rows; }

class ProductLowering {
 public:
  ProductLowering(gpu::LaunchListBuilder& builder, const ProductChain& chain, const Abilities& abilities)
      : builder_(builder),
        graph_(builder.graph()),
        chain_(chain),
        abilities_(abilities),
        x_(graph_[chain.x]) {
    common_.operands[kX] = with_whole_rows(chain.x);
    common_.settings = {.factor = chain.factor, .mode = gpu::kModeAdd};
    if (chain.norm) {
      common_.operands[kNormWeight] = with_whole_rows(graph_[chain.norm].inputs[1]);
      common_.settings.number = graph_[chain.norm].attributes.epsilon;
    }
    if (chain.residual) common_.operands[kResidual] = gpu::contiguous(builder, chain.residual);
    if (chain.gate) common_.settings.mode = gpu::elementwise_mode(graph_[chain.gate]);
    for (const Product& product : chain.products) {
      const bool is_up = chain.gate && !matrices_.empty();
      matrices_.push_back({graph_[product.matrix].type.dtype, gpu::in_panels(builder, product.matrix),
                           product.bias ? with_whole_rows(product.bias) : Operand(),
                           is_up ? matrices_.front().result : builder.result(product.result)});
    }
  }

  void add_launches() {
    const bool may_be_many = abilities_.cublas && x_.type.shape.row_count() > kFewTokens;
    common_.settings.few_rows = may_be_many ? kFewTokens : std::numeric_limits<U32>::max();
    for (std::span rest(matrices_); !rest.empty() && (!may_be_many || x_.extent);) {
      const auto other =
          std::ranges::find_if(rest, [&](const Matrix& m) { return m.dtype != rest[0].dtype; });
      add_matvec({rest.begin(), other});
      rest = {other, rest.end()};
    }
    const std::size_t together = chain_.gate ? 2 : 1;
    for (std::size_t i = 0; may_be_many && i < matrices_.size(); i += together)
      add_gemms(std::span(matrices_).subspan(i, together));
  }

 private:
  struct Matrix {
    DType dtype;
    Operand panels;
    Operand bias;
    Operand result;
  };
  struct RoundedX {
    Operand values;
    Operand factors;
  };

  Operand with_whole_rows(Value value) {
    const Node& node = graph_[value];
    return node.layout.strides[node.type.shape.rank() - 1] == 1 ? builder_.operand(value)
                                                                : gpu::contiguous(builder_, value);
  }

  /// A temporary with a row of this size for each token.
  Operand token_rows(DType dtype, std::int64_t size) {
    TensorType type{dtype, x_.type.shape};
    type.shape[type.shape.rank() - 1] = size;
    return builder_.temporary(type, x_.extent);
  }

  Launch with_epilogue(std::span<const Matrix> matrices) const {
    Launch launch = common_;
    launch.more.resize(kPlaces - kMore);
    for (std::size_t i = 0; i < matrices.size(); ++i) {
      launch.more[kMatrix - kMore + i] = matrices[i].panels;
      launch.more[kBias - kMore + i] = matrices[i].bias;
      launch.more[kProduct - kMore + i] = matrices[i].result;
    }
    return launch;
  }

  void add_matvec(std::span<const Matrix> matrices) {
    Launch launch = with_epilogue(matrices);
    launch.variant = {.kernel = "matvec", .build_name = info(matrices[0].dtype).name};
    std::size_t jobs = 0;
    for (const Matrix& matrix : chain_.gate ? matrices.first(1) : matrices)
      jobs += pieces(gpu::spanned_rows(matrix.panels.view), kPanelRows);
    launch.settings.count = static_cast<U32>(std::min<std::size_t>(jobs, abilities_.multiprocessors));
    launch.groups = [](const Arguments& with) { return is_many(with) ? 0 : rows(with.a) * with.count; };
    builder_.add(std::move(launch));
  }

  /// The type to which cuBLAS's operands are rounded. Weights that are F16, or have scales as fine, need the
  /// precision of F16. The others, such as BF16 and MXFP4, are exact in BF16 and need its range.
  DType gemm_type(DType weights) const {
    if (!abilities_.tensor_cores || weights == DType::kF32) return DType::kF32;
    const BlockFields& fields = traits_of(weights).fields;
    if (weights == DType::kF16 || fields.find(FieldKind::kF16Scale) || fields.find(FieldKind::kSpreadScale) ||
        fields.find(FieldKind::kF32Scale))
      return DType::kF16;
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
                  {.count = first_panel, .few_rows = kFewTokens}});
    builder_.add({{kGemm},
                  [](const Arguments& with) -> std::size_t { return is_many(with) ? 1 : 0; },
                  {sums, x, expanded},
                  {.few_rows = kFewTokens}});
  }

  /// For one matrix, or for the two of a gate.
  void add_gemms(std::span<const Matrix> matrices) {
    const View& first = matrices[0].panels.view;
    const DType dtype = gemm_type(matrices[0].dtype);
    const auto depth = round_up<std::int64_t>(first.shape[3], gpu::kSlice);
    const RoundedX& x = rounded_x(dtype, depth);
    const std::int64_t piece = piece_rows(first.shape[2], bytes_of(dtype, depth));
    Operand expanded = builder_.temporary({dtype, {depth, piece}});

    Launch finish = with_epilogue(matrices);
    finish.variant = {"finish"};
    finish.groups = [](const Arguments& with) { return is_many(with) ? gpu::group_per_chunk(with) : 0; };
    finish.operands[kResult] = token_rows(DType::kF32, piece);
    finish.operands[kA] = x.values;
    finish.operands[kB] = chain_.gate ? token_rows(DType::kF32, piece) : Operand();
    finish.operands[kD] = x.factors;

    const auto all_rows = round_up<std::int64_t>(gpu::spanned_rows(first), kPanelRows);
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

  gpu::LaunchListBuilder& builder_;
  const Graph& graph_;
  const ProductChain& chain_;
  const Abilities& abilities_;
  const Node& x_;
  Launch common_;
  std::vector<Matrix> matrices_;
  std::map<DType, RoundedX> rounded_;
};

}  // namespace

void lower_products(gpu::LaunchListBuilder& builder, const ProductChain& chain, const Abilities& abilities) {
  ProductLowering(builder, chain, abilities).add_launches();
}

}  // namespace keel::cuda
