#include "kernels/cuda/lowering.h"

#include <limits>

#include "graph/mixers.h"
#include "kernels/cuda/lower_attention.h"
#include "kernels/cuda/lower_products.h"
#include "kernels/gpu/lowering.h"
#include "kernels/gpu/walk.h"

namespace keel::cuda {
namespace {

/// RoPE on queries and on keys, and the storing of those keys and of values.
struct StoreChain {
  Value queries;
  Value keys;
  Value key_store;
  Value value_store;
};

std::optional<StoreChain> find_stores(const gpu::LaunchListBuilder& builder) {
  gpu::Walk walk(builder);
  StoreChain chain;
  for (const auto& [value, op] : {std::pair{&chain.queries, Op::kRope},
                                  {&chain.keys, Op::kRope},
                                  {&chain.key_store, Op::kScatterRows},
                                  {&chain.value_store, Op::kScatterRows}}) {
    if (walk.peek(op) == nullptr) return std::nullopt;
    *value = walk.take();
  }
  const Node& queries = walk[chain.queries];
  const Node& keys = walk[chain.keys];
  const Node& key_store = walk[chain.key_store];
  const Node& value_store = walk[chain.value_store];
  const bool rotate_alike = queries.attributes == keys.attributes && queries.inputs[1] == keys.inputs[1] &&
                            queries.inputs[2] == keys.inputs[2] && queries.extent == keys.extent &&
                            queries.type.shape[2] == keys.type.shape[2] && keys.type.shape[2] % 2 == 0;
  const bool store_alike = key_store.inputs[1] == value_store.inputs[1] &&
                           key_store.type.shape == value_store.type.shape &&
                           key_store.layout.root != value_store.layout.root &&
                           !is_quantized(key_store.type.dtype) && !is_quantized(value_store.type.dtype);
  if (!rotate_alike || !store_alike || key_store.inputs[2] != chain.keys || !walk.used_once(chain.keys))
    return std::nullopt;
  for (const Value read : {queries.inputs[0], keys.inputs[0], keys.inputs[2], value_store.inputs[2]}) {
    if (!walk.is_steady(read)) return std::nullopt;
  }
  return chain;
}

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
  builder.fuse_through(chain.value_store);
}

}  // namespace

Result<gpu::LaunchList> make_launch_list(const Graph& graph, std::span<const gpu::Binding> bindings,
                                         const Abilities& abilities) {
  const auto lower = [&](gpu::LaunchListBuilder& builder, const Node& node) {
    if (const std::optional<gpu::ProductChain> chain =
            gpu::find_products(builder, {.norm = true, .matrices = kMostMatrices}))
      return lower_products(builder, *chain, abilities);
    if (const std::optional<StoreChain> chain = find_stores(builder)) return lower_stores(builder, *chain);
    if (is_attention(node.op)) return lower_attention(builder, node, abilities);
    gpu::lower(builder, node);
  };
  const gpu::Limits limits{.allocation_bytes = std::numeric_limits<std::size_t>::max(),
                           .local_bytes = 48 << 10,
                           .compute_units = abilities.multiprocessors,
                           .knows_last_group = true};
  return gpu::make_launch_list(graph, bindings, limits, lower);
}

Entry entry_of(const gpu::Variant& variant) {
  const std::string_view kernel = variant.kernel;
  Entry entry{std::string("keel_").append(kernel), "common", kBlockThreads};
  if (kernel == "matvec") entry.threads = kMatVecThreads;
  if (kernel == "tiled_attention" || kernel == "merge_attention") entry.threads = kTiledThreads;
  if (kernel == "plan_attention") entry.threads = kWarp;
  if (variant.build_name.empty()) return entry;
  entry.function.append("_").append(variant.build_name);
  if (kernel != "tiled_attention" && kernel != "norm") entry.module = variant.build_name;
  return entry;
}

}  // namespace keel::cuda
