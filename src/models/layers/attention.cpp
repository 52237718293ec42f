#include "models/layers/attention.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "formats/assembled.h"
#include "models/layers/norms.h"
#include "models/layers/rope.h"

namespace keel::models {
namespace {

bool has_two_factor_sets(const ModelBuilder& b) {
  return b.file().find(kLongRopeFactors) != nullptr || b.file().find(kShortRopeFactors) != nullptr;
}

Status divide_by_factors(std::span<float> frequencies, const formats::TensorInfo& tensor) {
  KEEL_ASSIGN(const std::vector<float> factors, formats::read_floats(tensor));
  for (std::size_t pair = 0; pair < frequencies.size(); ++pair) {
    frequencies[pair] /= factors[pair];
    if (factors[pair] > 0 && std::isfinite(frequencies[pair])) continue;
    return error(StatusCode::kBadData,
                 "tensor {} holds {}, and every factor must be above 0. Download or convert the model again.",
                 tensor.name, factors[pair]);
  }
  return {};
}

/// Those of the first RoPE are divided by the file's factors. Of LongRoPE's two sets, the context picks one.
Value frequencies_of(ModelBuilder& b, std::size_t number) {
  const Rope& rope = b.spec().ropes[number];
  const bool is_long = number == 0 && has_two_factor_sets(b) && b.capacity().length > rope.short_context;
  const formats::TensorInfo* tensor = b.file().find(is_long ? kLongRopeFactors : kShortRopeFactors);
  if (tensor == nullptr) tensor = b.file().find(kRopeFactors);
  const auto fill = [frequencies = rope.frequencies, factors = number == 0 && tensor != nullptr
                                                                   ? std::optional(*tensor)
                                                                   : std::nullopt](std::span<float> values) {
    std::ranges::copy(frequencies, values.begin());
    return factors ? divide_by_factors(values, *factors) : Status();
  };
  std::string name = is_long ? "rope.long_frequencies" : "rope.frequencies";
  if (number > 0) name += fmt::format(".{}", number);
  return b.derived_weight(formats::generated(name, {std::ssize(rope.frequencies)}, fill));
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

Value rotate(ModelBuilder& b, std::optional<std::size_t> rope, Value heads, std::string_view name,
             Value positions) {
  if (!rope) return heads;
  if (!positions) positions = b.input(Input::kPositions);
  const Rope& own = b.spec().ropes[*rope];
  return b.named(b.graph().rope(heads, positions, frequencies_of(b, *rope), own.pairing, own.magnitude),
                 name);
}

Value store_rows(ModelBuilder& b, CacheKind kind, Value rows, DType dtype, const std::string& name) {
  if (b.capacity().packs_texts) {
    const Shape heads = b.shape(rows);
    const Value whole = b.graph().reshape(rows, {heads[0], heads[1] * heads[2]});  // Long rows copy faster.
    return b.graph().reshape(
        b.named(b.graph().gather_rows(whole, b.input(Input::kSlotTokens)), name + "_slots"), heads);
  }
  const Value slots = b.input(kind == CacheKind::kFull ? Input::kSlots : Input::kWindowSlots);
  const Value cache = b.cache(kind, name + "_cache", {dtype, {b.shape(rows)[1], b.shape(rows)[2]}});
  return b.named(b.graph().scatter_rows(cache, slots, rows), name + "_store");
}

KvCache store_kv(ModelBuilder& b, const AttentionSpec& spec, const Qkv& heads) {
  const CacheKind kind = b.cache_kind_for(spec.window);
  const Value keys = store_rows(b, kind, rotate(b, spec.rope, heads.k, "k_rope"), b.capacity().key_type, "k");
  return {kind, keys, store_rows(b, kind, heads.v, b.capacity().value_type, "v")};
}

Value attend_to(ModelBuilder& b, const KvCache& cache, Value queries, float scale, Value sinks) {
  const bool is_full = cache.kind == CacheKind::kFull;
  const Value ranges = b.input(is_full ? Input::kRanges : Input::kWindowRanges);
  if (b.capacity().packs_texts) {
    return b.named(sinks ? b.graph().attention(queries, cache.keys, cache.values, ranges, sinks, scale)
                         : b.graph().attention(queries, cache.keys, cache.values, ranges, scale),
                   "attn");
  }
  const Value page_table = b.input(is_full ? Input::kPageTable : Input::kWindowPageTable);
  return b.named(
      b.graph().paged_attention(queries, cache.keys, cache.values, ranges, page_table, sinks, scale), "attn");
}

Value apply_output_gate(ModelBuilder& b, Value mixed, const Qkv& heads) {
  if (!heads.gate) return mixed;
  return b.named(b.graph().mul(b.graph().unary(heads.gate, Unary::kSigmoid), mixed), "attn_gated");
}

Value attend(ModelBuilder& b, const AttentionSpec& spec, const Qkv& heads, Value sinks) {
  const Value queries = rotate(b, spec.rope, heads.q, "q_rope");
  return apply_output_gate(b, attend_to(b, store_kv(b, spec, heads), queries, spec.scale, sinks), heads);
}

}  // namespace keel::models
