#include "models/arch/gemma4.h"

#include <cmath>
#include <map>

#include "base/errors.h"
#include "models/layers/row_table.h"

// Gemma 3 with larger heads in the layers without a window. It may also have last layers that read earlier
// caches, an embedding for each layer, and experts. gemma4_folder.cpp imports its folders.

namespace keel::models {
namespace {

constexpr std::string_view kGemma4ModelTypes[] = {"gemma4", "gemma4_text", "gemma4_unified",
                                                  "gemma4_unified_text"};
constexpr std::string_view kSharedLayersKey = "attention.shared_kv_layers";

/// Each of the last layers reads the cache of the last layer before them that has its kind of attention.
void share_caches(Settings& keys, ModelSpec& model) {
  const std::int64_t owners = std::ssize(model.layers) - keys.count_or(kSharedLayersKey, 0);
  std::map<std::int64_t, std::size_t> owner_by_window;
  model.for_each_attention([&](AttentionSpec& attention, std::size_t layer) {
    if (static_cast<std::int64_t>(layer) < owners) owner_by_window[attention.window] = layer;
    const auto owner = owner_by_window.find(attention.window);
    keys.require(owner != owner_by_window.end(), kSharedLayersKey,
                 "a layer of each kind must have keys of its own");
    if (owner != owner_by_window.end() && owner->second != layer) attention.kv_layer = owner->second;
  });
}

void configure_gemma4(Settings& keys, ModelSpec& model) {
  model.for_each_attention([](AttentionSpec& attention, std::size_t /*layer*/) { attention.scale = 1; });
  keys.count("attention.sliding_window");
  configure_decoder(keys, model, {.base = 1e6}, 6);
  const std::int64_t size = keys.count_up_to("attention.key_length_swa", kMaxHeadSize);
  keys.refuse(keys.count("attention.value_length_swa", size) != size, "attention.value_length_swa",
              "keys and values of different sizes");
  const std::int64_t rotated = keys.count_up_to("rope.dimension_count_swa", size, size);
  keys.require(rotated % 2 == 0, "rope.dimension_count_swa", "must be even");
  model.ropes.push_back(read_plain_rope(keys, "rope.freq_base_swa", rotated / 2));
  model.for_each_attention([&](AttentionSpec& attention, std::size_t /*layer*/) {
    if (attention.window == 0) return;
    attention.head_size = size;
    attention.rope = 1;
  });
  share_caches(keys, model);
  model.embedding_scale = std::sqrt(static_cast<float>(model.hidden_size));
  model.layer_embedding_size = keys.count_or("embedding_length_per_layer_input", 0);
  if (keys.count_or("expert_count", 0) == 0) return;
  const std::vector<LayerSpec> dense = model.layers;
  configure_experts(keys, model);
  for (std::size_t layer = 0; layer < dense.size(); ++layer)
    std::get<ExpertsSpec>(model.layers[layer].ffn).shared_size = dense[layer].find<DenseSpec>()->size;
}

/// [tokens, layers, size]: a row of a table, and a projection of the token's embedding x.
Value embed_for_layers(ModelBuilder& b, Value x) {
  GraphBuilder& graph = b.graph();
  const ModelSpec& spec = b.spec();
  const Shape shape = {b.shape(x)[0], std::ssize(spec.layers), spec.layer_embedding_size};
  const std::int64_t width = shape[1] * shape[2];
  const auto own_row = [](const BatchView& batch, std::int64_t token, std::span<std::int64_t> rows) {
    rows[0] = batch.inputs[Input::kTokens][token];
  };
  const Value rows =
      rows_from_file(b, b.claim_tensor("per_layer_token_embd.weight", {spec.vocab_size, width}), 1, own_row);
  Value projected = graph.reshape(b.multiply(x, "per_layer_model_proj", width), shape);
  projected = rms_norm(b, graph.scale(projected, 1 / spec.embedding_scale), "per_layer_proj_norm");
  const Value looked_up = graph.scale(graph.reshape(rows, shape), std::sqrt(static_cast<float>(shape[2])));
  return b.named(graph.scale(graph.add(looked_up, projected), std::sqrt(0.5F)), "per_layer_embd");
}

Value add_layer_embedding(ModelBuilder& b, Value x, Value embeddings) {
  GraphBuilder& graph = b.graph();
  const std::int64_t size = b.spec().layer_embedding_size;
  const Value own = graph.reshape(graph.slice(b.wanted(embeddings, "per_layer_wanted"), 1,
                                              static_cast<std::int64_t>(b.layer_number()), 1),
                                  {b.shape(x)[0], size});
  const Value gated = graph.gated(b.multiply(x, "inp_gate", size), own, Activation::kGelu);
  return graph.add(rms_norm(b, b.multiply(gated, "proj", b.spec().hidden_size), "post_norm"), x);
}

/// A layer may lack its own keys and values, or use its keys as values.
Qkv project_own_heads(ModelBuilder& b, const AttentionSpec& spec, Value x) {
  if (b.has("attn_qkv.weight") || (!spec.kv_layer && b.has("attn_v.weight"))) return project_qkv(b, spec, x);
  const auto heads = [&](const std::string& name, std::int64_t count) {
    return b.graph().reshape(b.linear(x, name, count * spec.head_size),
                             {b.shape(x)[0], count, spec.head_size});
  };
  const Value q = heads("attn_q", spec.heads);
  const Value k = spec.kv_layer ? Value() : heads("attn_k", spec.kv_heads);
  return {q, k, k};
}

/// Published files have these tensors also in the layers that do not use them.
void claim_unused_heads(ModelBuilder& b, const AttentionSpec& spec) {
  for (const std::string_view name : {"attn_k.weight", "attn_v.weight"}) {
    if (b.has(name)) b.claim_unused(name, {spec.kv_heads * spec.head_size, b.spec().hidden_size});
  }
  if (b.has("attn_k_norm.weight")) b.claim("attn_k_norm.weight", {spec.head_size});
}

/// Returns the heads. `caches` has those of the layers before, and gets this one's.
Value gemma4_attention(ModelBuilder& b, const AttentionSpec& spec, Value x, std::vector<KvCache>& caches) {
  Qkv heads = project_own_heads(b, spec, x);
  if (spec.kv_layer) {
    claim_unused_heads(b, spec);
    heads.q = rms_norm(b, heads.q, "attn_q_norm");
  } else {
    heads.v = plain_rms_norm(b, heads.v);
    heads = norm_heads(b, heads);
  }
  const Value queries = rotate(b, spec.rope, heads.q, "q_rope");
  caches.push_back(spec.kv_layer ? KvCache(caches[*spec.kv_layer]) : store_kv(b, spec, heads));
  return attend_to(b, caches.back(), queries, spec.scale);
}

/// The experts stand beside a dense block. They, their router and that block each have a norm of their own.
Value gemma4_ffn(ModelBuilder& b, const LayerSpec& layer, Value x) {
  GraphBuilder& graph = b.graph();
  const Gate gate = gated_by(Activation::kGelu);
  const auto* spec = layer.find<ExpertsSpec>();
  const Value dense = dense_ffn(b, spec != nullptr ? DenseSpec{spec->shared_size} : *layer.find<DenseSpec>(),
                                rms_norm(b, x, "ffn_norm"), gate);
  if (spec == nullptr) return dense;
  const Value normed =
      graph.rms_norm(x, b.weight("ffn_gate_inp.scale", {b.spec().hidden_size}), b.spec().norm_epsilon);
  Routing routing = route(b, *spec, graph.scale(normed, 1 / b.spec().embedding_scale));
  const Value scales = graph.reshape(b.weight("ffn_down_exps.scale", {spec->count}), {1, spec->count, 1});
  routing.weights = graph.mul(
      routing.weights, graph.reshape(graph.gather_within(scales, routing.experts), b.shape(routing.weights)));
  const Value routed = routed_experts(b, *spec, routing, rms_norm(b, x, "pre_ffw_norm_2"), gate);
  const Value first = rms_norm(b, dense, "post_ffw_norm_1");
  return graph.add(rms_norm(b, routed, "post_ffw_norm_2"), first);
}

Value gemma4_forward(ModelBuilder& b) {
  // Without these factors, the full layers would rotate the whole of each head.
  b.claim(kRopeFactors, {std::ssize(b.spec().ropes.front().frequencies)});
  auto [x, table] = embed_tokens(b);
  const Value layer_embeddings = b.spec().layer_embedding_size > 0 ? embed_for_layers(b, x) : Value();
  std::vector<KvCache> caches;
  while (const LayerSpec* layer = b.next_layer(x)) {
    const AttentionSpec& attention = *layer->find<AttentionSpec>();
    // No later layer writes to a cache, so the rest of the model is only for the tokens that get logits.
    if (attention.kv_layer) b.drop_unwanted_rows();
    x = b.wanted(x);
    x = add_mixer(b, x, gemma4_attention(b, attention, rms_norm(b, x, "attn_norm"), caches), "attn_output",
                  "post_attention_norm");
    x = add_ffn(b, x, gemma4_ffn(b, *layer, x), "post_ffw_norm");
    if (layer_embeddings) x = add_layer_embedding(b, x, layer_embeddings);
    if (b.has("layer_output_scale.weight")) x = b.graph().mul(x, b.weight("layer_output_scale.weight", {1}));
  }
  return logits(b, rms_norm(b, x, "output_norm"), table);
}

}  // namespace

const Architecture kGemma4 = {
    "gemma4", configure_gemma4, gemma4_forward, kGemma4ModelTypes, &kGemma4Layout, import_gemma4_config,
    true};

}  // namespace keel::models
