#include "models/layers/latent_attention.h"

#include "base/errors.h"
#include "formats/assembled.h"
#include "models/layers/attention.h"
#include "models/layers/norms.h"

namespace keel::models {
namespace {

/// The reference code gives the norms of the two latents this, whatever the config says.
constexpr float kLatentEpsilon = 1e-6F;

/// The matrices of the keys and of the values. Early files have them as one.
std::array<Value, 2> head_matrices(ModelBuilder& b, const LatentAttentionSpec& spec) {
  if (!b.has("attn_kv_b.weight")) {
    return {b.weight("attn_k_b.weight", {spec.heads, spec.kv_rank, spec.plain_size}),
            b.weight("attn_v_b.weight", {spec.heads, spec.value_size, spec.kv_rank})};
  }
  const formats::TensorInfo* both = b.claim_tensor("attn_kv_b.weight", kv_expansion_shape(spec));
  if (both == nullptr) return {};
  const auto parts = split_kv_expansion(*both, spec);
  if (!parts.ok()) return {b.derived_weight(parts.status())};
  return {b.derived_weight((*parts)[0]), b.derived_weight((*parts)[1])};
}

}  // namespace

Shape kv_expansion_shape(const LatentAttentionSpec& spec) {
  return {spec.heads * (spec.plain_size + spec.value_size), spec.kv_rank};
}

Result<std::array<formats::TensorInfo, 2>> split_kv_expansion(const formats::TensorInfo& tensor,
                                                              const LatentAttentionSpec& spec) {
  std::vector<formats::TensorInfo> keys;
  std::vector<formats::TensorInfo> values;
  for (std::int64_t head = 0; head < spec.heads; ++head) {
    const std::int64_t first = head * (spec.plain_size + spec.value_size);
    KEEL_ASSIGN(const formats::TensorInfo rows, formats::pick_rows(tensor, {{first, spec.plain_size}}));
    KEEL_ASSIGN(keys.emplace_back(), formats::transposed(rows));
    KEEL_ASSIGN(values.emplace_back(),
                formats::pick_rows(tensor, {{first + spec.plain_size, spec.value_size}}));
  }
  std::array<formats::TensorInfo, 2> parts;
  KEEL_ASSIGN(parts[0], formats::stack(std::move(keys)));
  KEEL_ASSIGN(parts[1], formats::stack(std::move(values)));
  const std::string layer = tensor.name.substr(0, tensor.name.rfind("attn_kv_b"));
  parts[0].name = layer + "attn_k_b.weight";
  parts[1].name = layer + "attn_v_b.weight";
  return parts;
}

Value latent_attention(ModelBuilder& b, const LatentAttentionSpec& spec, Value x) {
  GraphBuilder& graph = b.graph();
  const std::int64_t tokens = b.shape(x)[0];
  const std::int64_t head_size = spec.plain_size + spec.rotated_size;
  const auto [key_matrices, value_matrices] = head_matrices(b, spec);

  Value q = spec.query_rank > 0 ? b.multiply(x, "attn_q_a", spec.query_rank)
                                : b.multiply(x, "attn_q", spec.heads * head_size);
  Value kv = b.linear(x, "attn_kv_a_mqa", spec.kv_rank + spec.rotated_size);
  if (spec.query_rank > 0) {
    q = b.multiply(rms_norm(b, b.add_bias(q, "attn_q_a"), "attn_q_a_norm", kLatentEpsilon), "attn_q_b",
                   spec.heads * head_size);
  }
  q = graph.reshape(q, {tokens, spec.heads, head_size});
  kv = graph.reshape(kv, {tokens, 1, spec.kv_rank + spec.rotated_size});

  const Value absorbed =
      b.named(graph.head_matmul(graph.slice(q, 2, 0, spec.plain_size), key_matrices), "attn_k_b");
  const Value queries =
      graph.concat(absorbed, rotate(b, 0, graph.slice(q, 2, spec.plain_size, spec.rotated_size), "q_rope"));
  const Value latent = rms_norm(b, graph.slice(kv, 2, 0, spec.kv_rank), "attn_kv_a_norm", kLatentEpsilon);
  const Value keys =
      graph.concat(latent, rotate(b, 0, graph.slice(kv, 2, spec.kv_rank, spec.rotated_size), "k_rope"));
  const Value cache = store_rows(b, CacheKind::kFull, keys, b.capacity().key_type, "latent");
  const Value mixed =
      attend_to(b, {CacheKind::kFull, cache, graph.slice(cache, 2, 0, spec.kv_rank)}, queries, spec.scale);
  return b.named(graph.head_matmul(mixed, value_matrices), "attn_v_b");
}

}  // namespace keel::models
