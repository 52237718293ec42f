#include "kernels/cuda/lowering.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "graph/mixers.h"
#include "kernels/cuda/lower_products.h"
#include "kernels/gpu/lowering.h"

namespace keel::cuda {
namespace {

/// Up to this many tokens, tiles of queries are too few to fill a card.
constexpr U32 kFewQueryTokens = 32;
constexpr U32 kLargestTiledHead = 128;

void lower_stores(gpu::LaunchListBuilder& builder, const StoreChain& chain) {
  const Graph& graph = builder.graph();
  const Node& rope = graph[chain.queries];
  const Node& keys = graph[chain.keys];
  const Node& store = graph[chain.value_store];
  const auto blocks = [](const gpu::Arguments& with) {
    return with.a.shape[1] * gpu::pieces(with.count, gpu::kRopeHeads);
  };
  builder.add(
      {{"rotate_store"},
       blocks,
       gpu::operands_in_order(builder, rope),
       {.number = rope.attributes.scale,
        .mode = rope.attributes.pairing == RopePairing::kAdjacent ? 1U : 0U,
        .count = static_cast<U32>(rope.type.shape[1] + 2 * keys.type.shape[1])},
       {builder.operand(keys.inputs[0]), builder.operand(store.inputs[2]), builder.result(chain.key_store),
        builder.result(chain.value_store), builder.operand(store.inputs[1])}});
}

/// Whether each head is whole, aligned runs of 16 bytes of F16.
bool loads_wide(const View& cache) {
  return cache.element == gpu::kElementF16 && cache.offset % 16 == 0 && cache.strides[3] == 1 &&
         (cache.shape[3] | cache.strides[2] | cache.strides[1]) % 8 == 0 &&
         cache.shape[3] <= kLargestSplitHead;
}

void lower_attention(gpu::LaunchListBuilder& builder, const Node& node, const Abilities& abilities) {
  const auto size =
      static_cast<U32>(std::max(builder.graph()[node.inputs[0]].type.shape[2], node.type.shape[2]));
  if (size > kLargestHead) return builder.decline();
  gpu::Launch launch{{"attention"},
                     gpu::group_per_attention_job,
                     gpu::attention_operands(builder, node),
                     {.number = node.attributes.scale, .few_rows = kFewQueryTokens},
                     gpu::attention_extras(builder, node)};
  const bool wide =
      !mask_of(node) && loads_wide(launch.operands[kB].view) && loads_wide(launch.operands[kC].view);
  const bool may_be_many = node.type.shape[0] > kFewQueryTokens;
  if (may_be_many) {
    gpu::Launch many = launch;
    if (wide && abilities.tensor_cores && size <= kLargestTiledHead) {
      many.variant = {.kernel = "tiled_attention", .build_name = size <= 64 ? "64" : "128"};
      many.groups = [](const gpu::Arguments& with) -> std::size_t {
        if (with.a.shape[1] <= with.few_rows) return 0;
        return with.b.shape[2] * gpu::pieces(gpu::rows(with.a) / with.b.shape[2], kTiledRows);
      };
    }
    builder.add(std::move(many));
  }
  if (wide) {
    launch.variant = {"split_attention"};
    launch.settings.count = std::bit_ceil(size / 8);
  }
  if (!may_be_many || node.extent) gpu::add_split_attention(builder, node, launch);
  gpu::add_sinks(builder, node, launch);
}

}  // namespace

Result<gpu::LaunchList> make_launch_list(const Graph& graph, std::span<const gpu::Binding> bindings,
                                         const Abilities& abilities) {
  const ChainFinder finder(graph);
  Value last_fused;
  const auto lower = [&](gpu::LaunchListBuilder& builder, const Node& node) {
    if (builder.current().id <= last_fused.id) return;
    if (const std::optional<ProductChain> products = finder.products(builder)) {
      lower_products(builder, *products, abilities);
      last_fused = products->last;
    } else if (const std::optional<StoreChain> stores = finder.stores(builder)) {
      lower_stores(builder, *stores);
      last_fused = stores->value_store;
    } else if (is_attention(node.op)) {
      lower_attention(builder, node, abilities);
    } else {
      gpu::lower(builder, node);
    }
  };
  return gpu::make_launch_list(graph, bindings, {.allocation_bytes = std::numeric_limits<std::size_t>::max()},
                               lower);
}

Entry entry_of(const gpu::Variant& variant) {
  const std::string_view kernel = variant.kernel;
  Entry entry{std::string("keel_").append(kernel), "common", kBlockThreads};
  if (kernel == "matvec") entry.threads = kMatVecThreads;
  if (kernel == "tiled_attention") entry.threads = kTiledThreads;
  if (variant.build_name.empty()) return entry;
  entry.function.append("_").append(variant.build_name);
  if (kernel == "matvec" || kernel == "expand" || kernel == "gather" || kernel == "experts")
    entry.module = variant.build_name;
  return entry;
}

}  // namespace keel::cuda
