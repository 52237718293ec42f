#include "kernels/cuda/lower_products.h"

#include <algorithm>
#include <limits>
#include <map>

#include "kernels/cuda/lower_gemms.h"
#include "kernels/gpu/lowering.h"

namespace keel::cuda {
namespace {

using gpu::Arguments;
using gpu::Launch;
using gpu::live_tokens;
using gpu::Matrix;
using gpu::Operand;

/// Each launch runs for more than `few_rows` tokens, and up to `many_rows`.
bool is_due(const Arguments& with) {
  return live_tokens(with) > with.few_rows && live_tokens(with) <= with.many_rows;
}
std::size_t live_uses(const Arguments& with) {
  return is_due(with) ? live_tokens(with) * with.routing.uses : 0;
}

/// Nothing if the batch kernels would round x against the user's wish.
std::optional<XForm> form_of_x(DType weights, const Abilities& abilities) {
  if (weights == DType::kF32 || (weights == DType::kBF16 && !abilities.bf16)) return kXF32;
  if (gpu::has_codes(weights)) return kXCodes;
  if (!abilities.tensor_cores) return std::nullopt;
  return weights == DType::kBF16 ? kXBF16 : kXF16;
}

U32 block_values(DType dtype) { return std::max(static_cast<U32>(info(dtype).block_size), gpu::kSlice); }

/// Sets `share` and `count` for batch_product.cuh. At first `share` is the number of steps along a row. A
/// thread block takes as many panels as leave the card full, and enough that each warp has a part of the
/// rows.
void share_batch_panels(Arguments& with) {
  const U32 row_steps = with.share;
  const U32 most = with.mode == gpu::kModeAdd ? kBlockWarps : kBlockWarps / 2;
  const std::size_t batches = gpu::most_batches(with);
  with.share = most;
  while (with.share > 1 && batches * ceil_div(with.jobs, with.share) < 2 * std::size_t{with.units} &&
         2 * most / with.share <= row_steps)
    with.share /= 2;
  with.count = ceil_div(with.jobs, with.share);
}

class ProductLowering {
 public:
  ProductLowering(gpu::LaunchListBuilder& builder, const gpu::ProductChain& chain, const Abilities& abilities)
      : builder_(builder),
        chain_(chain),
        abilities_(abilities),
        tokens_(gpu::most_tokens(builder.graph(), chain)) {
    const Graph& graph = builder.graph();
    common_.operands[kX] = gpu::with_whole_rows(builder, chain.x);
    common_.settings = gpu::product_settings(graph, chain);
    if (chain.norm) {
      common_.operands[kNormWeight] = gpu::with_whole_rows(builder, graph[chain.norm].inputs[1]);
      common_.settings.number = graph[chain.norm].attributes.epsilon;
    }
    if (chain.residual) common_.operands[kResidual] = gpu::contiguous(builder, chain.residual);
  }

  void add_launches() {
    const std::vector<Matrix> matrices = gpu::matrices_of(builder_, chain_);
    const bool has_gemms = abilities_.cublas && chain_.op == Op::kMatMul && tokens_ > kFewTokens;
    const U32 most = has_gemms ? kFewTokens : std::numeric_limits<U32>::max();
    for (std::span rest(matrices); !rest.empty();) {
      const auto other =
          std::ranges::find_if(rest, [&](const Matrix& m) { return m.dtype != rest[0].dtype; });
      const std::span<const Matrix> alike(rest.begin(), other);
      const std::optional<XForm> form = form_of_x(alike[0].dtype, abilities_);
      if (can_have(0, form ? 1 : most)) add_matvec(alike, form ? 1 : most);
      if (form && can_have(1, gpu::kFewUses))
        add_batches(alike, "small_batch", rounded_x(*form, most), 1, gpu::kFewUses);
      if (form && can_have(gpu::kFewUses, most))
        add_batches(alike, "batch", rounded_x(*form, most), gpu::kFewUses, most);
      rest = {other, rest.end()};
    }
    if (has_gemms) lower_gemms(builder_, chain_, common_, matrices, abilities_);
  }

 private:
  /// Whether a run can have more than `few` tokens and up to `many`.
  bool can_have(U32 few, U32 many) const {
    return tokens_ > few && (tokens_ <= many || builder_.graph()[chain_.x].extent);
  }

  Launch launch_for(std::span<const Matrix> matrices, std::string_view kernel, U32 few, U32 many) const {
    Launch launch = with_epilogue(common_, matrices);
    launch.variant = {.kernel = kernel, .build_name = info(matrices[0].dtype).name};
    for (const Matrix& matrix : chain_.gate ? matrices.first(1) : matrices)
      launch.settings.jobs += gpu::most_panels(matrix.panels.view);
    launch.settings.share = ceil_div(common_.operands[kX].view.shape[3], block_values(matrices[0].dtype));
    launch.settings.few_rows = few;
    launch.settings.many_rows = many;
    return launch;
  }

  void add_matvec(std::span<const Matrix> matrices, U32 many) {
    Launch launch = launch_for(matrices, "matvec", 0, many);
    launch.operands[kChoices] = gpu::optional_operand(builder_, chain_.choices);
    Arguments& with = launch.settings;
    const U32 columns =
        kMatVecThreads / kAcross / parts_of_block(block_values(matrices[0].dtype) / gpu::kSlice);
    with.share = std::min(with.share, columns);
    const U32 teams = std::min(columns / with.share, kMostTeams);
    with.count = std::clamp(abilities_.multiprocessors / with.routing.uses, 1U, ceil_div(with.jobs, teams));
    launch.groups = [](const Arguments& live) { return live_uses(live) * live.count; };
    builder_.add(std::move(launch));
  }

  const Operand& rounded_x(XForm form, U32 many) {
    const auto [found, is_new] = rounded_.try_emplace(form);
    if (!is_new) return found->second;
    constexpr std::size_t kSpareTiles = 3;  // A batch of 5 tiles is taken as one of 8.
    const std::size_t positions =
        gpu::most_positions(common_.settings.routing, std::min<std::int64_t>(tokens_, many));
    const auto tiles = static_cast<std::int64_t>(gpu::pieces(positions, gpu::kFewUses) + kSpareTiles);
    Launch launch = common_;
    launch.variant = {"round_uses"};
    launch.groups = live_uses;
    launch.settings.share = form;
    launch.settings.few_rows = 1;
    launch.settings.many_rows = many;
    launch.operands[kResult] = found->second = builder_.temporary(
        {DType::kF32, {tiles, padded_slices(launch.operands[kX].view.shape[3]), x_tile_words(form)}});
    launch.operands[kBatchTable] = gpu::batch_table(builder_, chain_);
    builder_.add(std::move(launch));
    return found->second;
  }

  void add_batches(std::span<const Matrix> matrices, std::string_view kernel, const Operand& x, U32 few,
                   U32 many) {
    Launch launch = launch_for(matrices, kernel, few, many);
    launch.operands[kRoundedX] = x;
    launch.operands[kBatchTable] = gpu::batch_table(builder_, chain_);
    launch.settings.share =
        std::min(launch.settings.share, padded_slices(common_.operands[kX].view.shape[3]) / kSliceStep);
    launch.adjust = share_batch_panels;
    launch.groups = [](const Arguments& with) {
      return is_due(with) ? gpu::most_batches(with) * with.count : 0;
    };
    builder_.add(std::move(launch));
  }

  gpu::LaunchListBuilder& builder_;
  const gpu::ProductChain& chain_;
  const Abilities& abilities_;
  std::int64_t tokens_;
  Launch common_;
  std::map<XForm, Operand> rounded_;
};

}  // namespace

void lower_products(gpu::LaunchListBuilder& builder, const gpu::ProductChain& chain,
                    const Abilities& abilities) {
  ProductLowering(builder, chain, abilities).add_launches();
  builder.fuse_through(chain.last);
}

}  // namespace keel::cuda
