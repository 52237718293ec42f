#include "models/layers/attention.h"

#include <fmt/core.h>

#include "models/layers/norms.h"
#include "models/layers/rope.h"

namespace keel::models {
namespace {

bool has_two_factor_sets(const ModelBuilder& b) {
  return b.file().find(kLongRopeFactors) != nullptr || b.file().find(kShortRopeFactors) != nullptr;
}

Value rotate(ModelBuilder& b, const AttentionSpec& spec, Value heads, std::string_view name) {
  if (!spec.rope) return heads;
  const Rope& rope = b.spec().ropes[*spec.rope];
  const bool is_long = has_two_factor_sets(b) && b.capacity().length > rope.short_context;
  const std::string source = *spec.rope > 0 ? fmt::format("{}{}", kOtherRopeFrequencies, *spec.rope)
                                            : std::string(is_long ? kLongRopeFrequencies : kRopeFrequencies);
  const Value positions = b.input(Input::kPositions);
  const Value frequencies = b.computed_weight(source, std::ssize(rope.frequencies));
  return b.named(b.graph().rope(heads, positions, frequencies, rope.pairing, rope.magnitude), name);
}

}  // namespace

void claim_rope_factors(ModelBuilder& b) {
  if (b.spec().ropes.empty()) return;
  const Shape pairs = {std::ssize(b.spec().ropes.front().frequencies)};
  if (has_two_factor_sets(b)) {
    b.claim(kShortRopeFactors, pairs);
    b.claim(kLongRopeFactors, pairs);
  } else if (b.has(kRopeFactors)) {
    b.claim(kRopeFactors, pairs);
  }
}

Qkv project_qkv(ModelBuilder& b, const AttentionSpec& spec, Value x) {
  GraphBuilder& graph = b.graph();
  const std::int64_t size = spec.head_size;
  const std::int64_t q_size = spec.has_output_gate ? 2 * size : size;
  const std::int64_t q_width = spec.heads * q_size;
  const std::int64_t kv_width = spec.kv_heads * size;
  Qkv rows;
  if (b.has("attn_qkv.weight")) {
    const Value all = b.linear(x, "attn_qkv", q_width + 2 * kv_width);
    rows = {graph.slice(all, 1, 0, q_width), graph.slice(all, 1, q_width, kv_width),
            graph.slice(all, 1, q_width + kv_width, kv_width)};
  } else {
    rows = {b.multiply(x, "attn_q", q_width), b.multiply(x, "attn_k", kv_width),
            b.multiply(x, "attn_v", kv_width)};
    rows = {b.add_bias(rows.q, "attn_q"), b.add_bias(rows.k, "attn_k"), b.add_bias(rows.v, "attn_v")};
  }
  const std::int64_t tokens = b.shape(x)[0];
  const Qkv heads = {graph.reshape(rows.q, {tokens, spec.heads, q_size}),
                     graph.reshape(rows.k, {tokens, spec.kv_heads, size}),
                     graph.reshape(rows.v, {tokens, spec.kv_heads, size})};
  if (!spec.has_output_gate) return heads;
  return {graph.slice(heads.q, 2, 0, size), heads.k, heads.v, graph.slice(heads.q, 2, size, size)};
}

Qkv norm_heads(ModelBuilder& b, Qkv heads) {
  heads.q = rms_norm(b, heads.q, "attn_q_norm");
  heads.k = rms_norm(b, heads.k, "attn_k_norm");
  return heads;
}

Value attend(ModelBuilder& b, const AttentionSpec& spec, const Qkv& heads, Value sinks) {
  GraphBuilder& graph = b.graph();
  const CacheKind kind = b.cache_kind_for(spec.window);
  const bool is_full = kind == CacheKind::kFull;
  const Value slots = b.input(is_full ? Input::kSlots : Input::kWindowSlots);
  const Value ranges = b.input(is_full ? Input::kRanges : Input::kWindowRanges);
  const Value page_table = b.input(is_full ? Input::kPageTable : Input::kWindowPageTable);
  const auto store = [&](Value rows, DType dtype, const std::string& name) {
    const Value cache = b.cache(kind, name + "_cache", {dtype, {spec.kv_heads, spec.head_size}});
    return b.named(graph.scatter_rows(cache, slots, rows), name + "_store");
  };
  const Value q = rotate(b, spec, heads.q, "q_rope");
  const Value k = rotate(b, spec, heads.k, "k_rope");
  const Value keys = store(k, b.capacity().key_type, "k");
  const Value values = store(heads.v, b.capacity().value_type, "v");
  const Value mixed =
      b.named(graph.paged_attention(q, keys, values, ranges, page_table, sinks, spec.scale), "attn");
  if (!spec.has_output_gate) return mixed;
  return b.named(graph.mul(mixed, graph.unary(heads.gate, Unary::kSigmoid)), "attn_gated");
}

}  // namespace keel::models
