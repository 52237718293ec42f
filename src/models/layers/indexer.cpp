#include "models/layers/indexer.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/checked.h"
#include "models/layers/norms.h"

namespace keel::models {
namespace {

/// A block's key is the mean of its tokens' keys, normed, and rotated as its first token is. Every token
/// writes the mean of the last keys to the row of its block, so the row is right once the block is whole.
Value store_block_keys(ModelBuilder& b, const AttentionSpec& attention, const IndexerSpec& spec, Value keys) {
  GraphBuilder& graph = b.graph();
  const std::int64_t tokens = b.shape(keys)[0];
  const std::int64_t size = spec.head_size;
  const std::int32_t block = spec.block;
  const Value state = b.cache(CacheKind::kRecurrent, "indexer_state", {DType::kF32, {1, block - 1, size}});
  const Value mean = graph.causal_conv(graph.reshape(keys, {tokens, 1, size}),
                                       b.constant({block, 1, size}, 1.0F / static_cast<float>(block)), state,
                                       b.input(Input::kStateSlots))[0];
  const Value starts = b.input_by_position(
      fmt::format("starts of blocks of {}", block), 1,
      [=](std::int32_t position, std::int32_t /*slot*/) { return position - position % block; });
  const Value rows =
      b.input_by_position(fmt::format("rows of blocks of {}", block), 1,
                          [=](std::int32_t /*position*/, std::int32_t slot) { return slot / block; });
  const Value rotated = rotate(b, attention.rope, rms_norm(b, mean, "indexer.k_norm"), "indexer.k_rope",
                               graph.reshape(starts, {tokens}));
  const Value cache = b.cache(CacheKind::kFull, "indexer_cache", {DType::kF16, {size}}, block);
  return b.named(
      graph.scatter_rows(cache, graph.reshape(rows, {tokens}), graph.reshape(rotated, {tokens, size})),
      "indexer.k_store");
}

Value choose_slots(ModelBuilder& b, const AttentionSpec& attention, const IndexerSpec& spec, Value x) {
  Value queries = b.multiply(x, "indexer.q_proj", spec.heads * spec.head_size);
  const Value keys = store_block_keys(b, attention, spec, b.multiply(x, "indexer.k_proj", spec.head_size));
  queries =
      rms_norm(b, b.graph().reshape(queries, {b.shape(x)[0], spec.heads, spec.head_size}), "indexer.q_norm");
  queries = rotate(b, attention.rope, queries, "indexer.q_rope");
  const auto blocks = static_cast<std::int32_t>(
      std::min<std::int64_t>(spec.blocks, ceil_div<std::int64_t>(b.capacity().length, spec.block)));
  const Value ranges = b.input(Input::kRanges);
  return b.named(
      b.graph().select_slots(queries, keys, ranges, b.input(Input::kPageTable), spec.block, blocks),
      "indexer.slots");
}

}  // namespace

Value attend_sparsely(ModelBuilder& b, const AttentionSpec& spec, const Qkv& heads, Value x) {
  if (!spec.indexer) return attend(b, spec, heads);
  const Value slots = choose_slots(b, spec, *spec.indexer, x);
  const Value queries = rotate(b, spec.rope, heads.q, "q_rope");
  const KvCache cache = store_kv(b, spec, heads);
  return apply_output_gate(
      b, b.named(b.graph().sparse_attention(queries, cache.keys, cache.values, slots, spec.scale), "attn"),
      heads);
}

}  // namespace keel::models
