#include "kernels/vulkan/lowering.h"

#include <algorithm>
#include <bit>

#include "kernels/gpu/lower_products.h"
#include "kernels/gpu/lowering.h"
#include "kernels/gpu/replays.h"
#include "kernels/vulkan/shaders.h"

namespace keel::vulkan {
namespace {

using gpu::Arguments;
using gpu::Launch;
using gpu::Operand;

/// Adds the launch that rounds x, and makes the product read that in place of x, under x's shape.
void use_integer_dot(gpu::LaunchListBuilder& builder, const gpu::ProductChain& chain, Launch& product,
                     std::optional<Operand>& rounded) {
  constexpr std::int64_t kSliceWords = 12;
  Operand& x = product.operands[1];
  if (!rounded) {
    rounded = builder.temporary(
        {DType::kF32, {builder.graph()[chain.x].type.shape.element_count() / gpu::kSlice, kSliceWords}});
    const auto groups = [](const Arguments& with) {
      return gpu::may_have_few_uses(with)
                 ? gpu::pieces(gpu::rows(with.a) * with.a.shape[3] / gpu::kSlice, kGroup)
                 : 0;
    };
    builder.add({{"round_slices"}, groups, {*rounded, x}, product.settings});
  }
  product.variant.kernel = "integer_matvec";
  x.buffer = rounded->buffer;
  x.view.offset = rounded->view.offset;
}

void use_cooperative_matrices(gpu::LaunchListBuilder& builder, const gpu::ProductChain& chain,
                              Launch& product, std::optional<Operand>& scales) {
  if (!scales) {
    scales = builder.temporary({DType::kF32, {builder.graph()[chain.x].type.shape.row_count()}});
    const auto groups = [](const Arguments& with) {
      return gpu::live_tokens(with) > with.few_rows ? gpu::rows(with.a) : 0;
    };
    builder.add({{"row_scales"}, groups, {*scales, product.operands[1]}, product.settings});
  }
  product.variant.kernel = "cooperative_matmul";
  product.more.push_back(*scales);
}

void lower_products(gpu::LaunchListBuilder& builder, const gpu::ProductChain& chain,
                    const Abilities& abilities) {
  const std::vector<gpu::Matrix> matrices = gpu::matrices_of(builder, chain);
  const std::size_t together = chain.gate ? 2 : 1;
  std::optional<Operand> rounded;
  std::optional<Operand> scales;
  for (std::size_t i = 0; i < matrices.size(); i += together) {
    auto [for_few, for_many] =
        gpu::product_launches(builder, chain, std::span(matrices).subspan(i, together));
    if (for_few) {
      if (abilities.integer_dot && gpu::has_codes(matrices[i].dtype))
        use_integer_dot(builder, chain, *for_few, rounded);
      builder.add(*std::move(for_few));
    }
    if (for_many) {
      if (abilities.cooperative_matrices && gpu::suits_f16(matrices[i].dtype))
        use_cooperative_matrices(builder, chain, *for_many, scales);
      builder.add(*std::move(for_many));
    }
  }
  builder.fuse_through(chain.last);
}

std::uint64_t most_slots(const gpu::View& page_table, std::uint64_t without_table,
                         std::span<const std::int64_t> live) {
  if (page_table.shape[0] == 0) return without_table;
  std::uint64_t pages = page_table.shape[3];
  if (page_table.live_word != 0)
    pages =
        std::min(pages, std::bit_ceil<std::uint64_t>(live[page_table.live_word - gpu::kFirstLiveWord] + 1));
  return pages * gpu::kSlotsInPage;
}

}  // namespace

Result<gpu::LaunchList> make_launch_list(const Graph& graph, std::span<const gpu::Binding> bindings,
                                         const Abilities& abilities) {
  return gpu::make_launch_list(
      graph, bindings, abilities.limits, [&](gpu::LaunchListBuilder& builder, const Node& node) {
        if (const std::optional<gpu::ProductChain> chain = gpu::find_products(builder, {}))
          return lower_products(builder, *chain, abilities);
        gpu::lower(builder, node);
      });
}

std::string shader_of(const gpu::Variant& variant, const Abilities& abilities) {
  std::string name(variant.kernel);
  if (!variant.build_name.empty()) name.append("_").append(variant.build_name);
  const std::string with_subgroups = name + "_subgroups";
  return abilities.subgroups && !shader_code(with_subgroups).empty() ? with_subgroups : name;
}

std::uint64_t work_of_group(const Launch& launch, const Arguments& with, std::span<const std::int64_t> live) {
  constexpr std::uint64_t kLoad =
      8;  // A value that is loaded for one use costs as much as this many multiply-adds.
  const std::string_view kernel = launch.variant.kernel;
  const std::uint64_t depth = with.a.shape[3];
  const std::uint64_t passes = with.mode == gpu::kModeAdd ? 1 : 2;
  if (kernel.ends_with("matvec")) return passes * depth * gpu::kPanelRows * kLoad;
  if (kernel.ends_with("matmul")) return passes * depth * gpu::kTileRows * gpu::kBatchUses;
  if (kernel == "attention") {
    const std::uint64_t slots = most_slots(launch.more.front().view, with.b.shape[1], live);
    return slots / std::max(with.mode, 1U) * (depth + with.c.shape[3]) * gpu::kAttentionHeads;
  }
  if (kernel == "sparse_attention") return kLoad * with.d.shape[3] * (depth + with.c.shape[3]);
  if (kernel == "select_slots")
    return kLoad * most_slots(with.d, 0, live) / with.mode * with.a.shape[2] * depth;
  if (kernel == "recurrence")
    return kLoad * gpu::pieces(with.a.shape[1], gpu::kMostStateShares) * depth * with.c.shape[3] * 3;
  return kLoad * gpu::kRowChunk;
}

}  // namespace keel::vulkan
