#include "models/arch/deepseek.h"
#include "models/prediction_head.h"

// GLM-4.5 to 4.7: DeepSeek's experts, with ordinary attention that rotates half of each head.

namespace keel::models {
namespace {

constexpr std::string_view kGlm4MoeModelTypes[] = {"glm4_moe"};
constexpr HfModule kGlm4MoeModules[] = {{"post_attention_layernorm", "post_attention_norm"}};
constexpr HfDefault kGlm4MoeDefaults[] = {{"max_position_embeddings", 131072}, {"rms_norm_eps", 1e-5},
                                          {"num_key_value_heads", 8},          {"partial_rotary_factor", 0.5},
                                          {"n_routed_experts", 128},           {"num_experts_per_tok", 8},
                                          {"first_k_dense_replace", 1}};
constexpr HfLayout kGlm4MoeLayout = {"model.", "layers.", kGlm4MoeModules, &kDeepSeekExpertsLayout,
                                     kGlm4MoeDefaults};

void configure_glm4moe(Settings& keys, ModelSpec& model) {
  configure_decoder(keys, model, {RopePairing::kHalves});
  set_aside_prediction_layers(keys, model);
  model.runs_prediction_head = true;
  configure_routing(keys, model, {.normalize_routing_weights = false, .scoring = Scoring::kSigmoid});
}

Value glm4moe_forward(ModelBuilder& b) {
  auto [x, table] = embed_tokens(b);
  x = join_hidden_states(b, x);
  while (const LayerSpec* layer = b.next_layer(x)) {
    const AttentionSpec& attention = *layer->find<AttentionSpec>();
    Qkv heads = project_qkv(b, attention, rms_norm(b, x, "attn_norm"));
    if (b.has("attn_q_norm.weight")) heads = norm_heads(b, heads);
    x = add_mixer(b, x, attend(b, attention, heads), "attn_output");
    x = add_ffn(b, x, gated_ffn(b, *layer, rms_norm(b, x, "post_attention_norm"), Activation::kSilu));
  }
  return logits(b, rms_norm(b, x, "output_norm"), table);
}

void import_glm4moe_config(Settings& config, ImportedConfig& out) {
  out.rotates_partly = true;
  import_decoder_config(config, out);
  require_silu(config);
  import_routing(config, out);
  out.set_count("leading_dense_block_count", config.count_or("first_k_dense_replace", 0));
  out.has_attention_biases = config.flag("attention_bias", false);
  out.optional_tensors.push_back(
      {"attn_q_norm.weight", "attn_q.weight", "use_qk_norm", config.flag("use_qk_norm", false)});
}

}  // namespace

const Architecture kGlm4Moe = {"glm4moe",          configure_glm4moe, glm4moe_forward,
                               kGlm4MoeModelTypes, &kGlm4MoeLayout,   import_glm4moe_config};

}  // namespace keel::models
