#include "kernels/gpu/lower_products.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "kernels/gpu/lowering.h"
#include "kernels/gpu/panels.h"
#include "tensor/traits.h"

namespace keel::gpu {
namespace {

std::size_t batch_bound(const Routing& routing, std::size_t tokens) {
  if (routing.kind != kMatrixByChoice || tokens <= 1) return routing.uses * pieces(tokens, kBatchUses);
  const std::size_t uses = tokens * routing.uses;
  const std::size_t chosen = std::min<std::size_t>(routing.matrices, uses);
  return chosen + (uses - chosen) / kBatchUses;
}

}  // namespace

std::vector<Matrix> matrices_of(LaunchListBuilder& builder, const ProductChain& chain) {
  std::vector<Matrix> matrices;
  for (const Product& product : chain.products) {
    const TensorType& type = builder.graph()[product.matrix].type;
    Operand panels = in_panels(builder, product.matrix);
    panels.view.shape[1] = chain.op == Op::kMatMul ? 1 : static_cast<U32>(type.shape[0]);
    panels.view.strides[1] = panels.view.shape[2] / panels.view.shape[1];
    panels.view.shape[2] = static_cast<U32>(product.rows);
    panels.view.first_row += static_cast<U32>(product.first_row);
    const bool is_up = chain.gate && !matrices.empty();
    matrices.push_back({type.dtype, panels, product.bias ? contiguous(builder, product.bias) : Operand(),
                        is_up ? matrices.front().result : builder.result(product.result)});
  }
  return matrices;
}

bool has_codes(DType weights) {
  return info(weights).block_size > 1 && !traits_of(weights).fields.find(FieldKind::kE4M3Values);
}

bool suits_f16(DType weights) {
  const BlockFields& fields = traits_of(weights).fields;
  return weights == DType::kF16 || fields.find(FieldKind::kF16Scale) ||
         fields.find(FieldKind::kSpreadScale) || fields.find(FieldKind::kF32Scale);
}

Arguments product_settings(const Graph& graph, const ProductChain& chain) {
  Arguments settings{.routing = {kOneMatrix, 1, 1}, .factor = chain.factor, .mode = kModeAdd};
  if (chain.op != Op::kMatMul) {
    const Product& product = chain.products.front();
    settings.routing = {chain.choices ? kMatrixByChoice : kMatrixByHead,
                        static_cast<U32>(graph[product.result].type.shape[1]),
                        static_cast<U32>(graph[product.matrix].type.shape[0])};
  }
  if (chain.gate) {
    settings.mode = elementwise_mode(graph[chain.gate]);
    settings.slope = graph[chain.gate].attributes.scale;
    settings.limit = graph[chain.gate].attributes.limit;
  }
  return settings;
}

Operand batch_table(LaunchListBuilder& builder, const ProductChain& chain) {
  const std::int64_t tokens = most_tokens(builder.graph(), chain);
  if (!chain.choices || tokens == 1) return {};
  const Routing routing = product_settings(builder.graph(), chain).routing;
  return builder.once(fmt::format("batches {} {}", chain.choices.id, routing.matrices), [&] {
    const std::size_t uses_start = 3 * (1 + batch_bound(routing, tokens));
    const std::size_t positions_start = uses_start + most_positions(routing, tokens);
    const Operand table = builder.temporary(
        {DType::kI32, {static_cast<std::int64_t>(positions_start) + tokens * routing.uses}});
    builder.add({{"group_uses"},
                 [](const Arguments& with) -> std::size_t { return with.a.shape[2] > 1 ? 1 : 0; },
                 {table, builder.operand(chain.choices)},
                 {.routing = routing,
                  .count = static_cast<U32>(uses_start),
                  .share = static_cast<U32>(positions_start)},
                 {builder.temporary({DType::kI32, {routing.matrices}})}});
    return table;
  });
}

std::int64_t most_tokens(const Graph& graph, const ProductChain& chain) {
  const Shape& shape = graph[chain.x].type.shape;
  return chain.op == Op::kMatMul ? shape.row_count() : shape[0];
}

U32 most_panels(const View& weights) {
  const bool start_alike = weights.shape[1] == 1 || weights.strides[1] % kPanelRows == 0;
  return ceil_div((start_alike ? weights.first_row % kPanelRows : kPanelRows - 1) + weights.shape[2],
                  kPanelRows);
}

std::size_t most_positions(const Routing& routing, std::size_t tokens) {
  if (routing.kind != kMatrixByChoice) return routing.uses * round_up<std::size_t>(tokens, kFewUses);
  const std::size_t uses = tokens * routing.uses;
  return uses +
         (kFewUses - 1) *
             (tokens == 1 ? uses : std::min<std::size_t>(std::max(routing.matrices, routing.uses), uses));
}

std::size_t live_tokens(const Arguments& with) {
  return with.routing.kind == kOneMatrix ? rows(with.a) : with.a.shape[1];
}

bool may_have_few_uses(const Arguments& with) {
  return live_tokens(with) <= with.few_rows || with.routing.kind == kMatrixByChoice;
}

std::size_t most_batches(const Arguments& with) { return batch_bound(with.routing, live_tokens(with)); }

ProductLaunches product_launches(LaunchListBuilder& builder, const ProductChain& chain,
                                 std::span<const Matrix> matrices) {
  constexpr std::size_t kTileBytes = sizeof(float) * kSlice * (kTileRows + kBatchUses);
  const bool tiles =
      most_tokens(builder.graph(), chain) > kFewUses && kTileBytes <= builder.limits().local_bytes;
  const Matrix& first = matrices.front();
  const Matrix up = matrices.size() > 1 ? matrices[1] : Matrix{};
  const auto groups_for_few = [](const Arguments& with) {
    return may_have_few_uses(with) ? most_batches(with) * with.count : 0;
  };
  Launch launch{
      {.kernel = "matvec", .macros = decoder_macros(first.dtype), .build_name = info(first.dtype).name},
      groups_for_few,
      {first.result, contiguous(builder, chain.x), first.panels, optional_operand(builder, chain.choices),
       batch_table(builder, chain)},
      product_settings(builder.graph(), chain),
      {up.panels, first.bias, up.bias, chain.residual ? contiguous(builder, chain.residual) : Operand()}};
  launch.settings.count = most_panels(first.panels.view);
  launch.settings.few_rows = tiles ? kFewUses : std::numeric_limits<U32>::max();

  ProductLaunches launches;
  if (!tiles || chain.choices || builder.graph()[chain.x].extent) launches.for_few = launch;
  if (!tiles) return launches;
  launch.variant.kernel = "matmul";
  launch.settings.count = ceil_div(launch.settings.count, kTileRows / kPanelRows);
  launch.groups = [](const Arguments& with) {
    return live_tokens(with) > with.few_rows ? most_batches(with) * with.count : 0;
  };
  launches.for_many = std::move(launch);
  return launches;
}

void lower_products(LaunchListBuilder& builder, const ProductChain& chain) {
  const std::vector<Matrix> matrices = matrices_of(builder, chain);
  const std::size_t together = chain.gate ? 2 : 1;
  for (std::size_t i = 0; i < matrices.size(); i += together) {
    const ProductLaunches launches =
        product_launches(builder, chain, std::span(matrices).subspan(i, together));
    if (launches.for_few) builder.add(*launches.for_few);
    if (launches.for_many) builder.add(*launches.for_many);
  }
  builder.fuse_through(chain.last);
}

}  // namespace keel::gpu
