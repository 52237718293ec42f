#include "models/layers/decoder.h"

// Experts with biases and a clamped gate, attention sinks, and a sliding window in every other layer.

namespace keel::models {
namespace {

constexpr std::string_view kGptOssModelTypes[] = {"gpt_oss"};

constexpr float kSwigluAlpha = 1.702F;
constexpr float kSwigluLimit = 7;

constexpr HfModule kGptOssModules[] = {
    {"self_attn.sinks", "attn_sinks"},
    {"post_attention_layernorm", "post_attention_norm"},
    {"mlp.router", "ffn_gate_inp", HfModule::Change::kWiden},
    {"mlp.experts.gate_up_proj", "ffn_gate_exps", HfModule::Change::kAlternate},
    {"mlp.experts.down_proj", "ffn_down_exps", HfModule::Change::kTransposeEach},
};
constexpr HfDefault kGptOssDefaults[] = {{"rms_norm_eps", 1e-5},     {"max_position_embeddings", 131072},
                                         {"rope_theta", 150000.0},   {"head_dim", 64},
                                         {"num_key_value_heads", 8}, {"sliding_window", 128},
                                         {"num_experts", 128},       {"num_experts_per_tok", 4}};
constexpr HfLayout kGptOssLayout = {"model.", "layers.", kGptOssModules, &kDecoderLayout, kGptOssDefaults};

void configure_gpt_oss(Settings& keys, ModelSpec& model) {
  // It was trained without rounding YaRN's ramp to whole pairs, which published files do not say.
  configure_decoder(keys, model, {.yarn_truncates = false}, 2);
  configure_experts(keys, model);
  model.requires_biases = true;
}

Value clamped_swiglu(GraphBuilder& graph, Value gate, Value up) {
  return graph.clamped_gated(gate, up, kSwigluAlpha, kSwigluLimit);
}

Value gpt_oss_forward(ModelBuilder& b) {
  auto [x, table] = embed_tokens(b);
  while (const LayerSpec* layer = b.next_layer(x)) {
    const AttentionSpec& attention = *layer->find<AttentionSpec>();
    const Value sinks = b.weight("attn_sinks.weight", {attention.heads});
    const Qkv heads = project_qkv(b, attention, rms_norm(b, x, "attn_norm"));
    x = add_mixer(b, x, attend(b, attention, heads, sinks), "attn_output");
    const Value normed = rms_norm(b, x, "post_attention_norm");
    x = add_ffn(b, x, experts_ffn(b, *layer->find<ExpertsSpec>(), normed, clamped_swiglu));
  }
  return logits(b, rms_norm(b, x, "output_norm"), table);
}

void import_gpt_oss_config(Settings& config, ImportedConfig& out) {
  import_decoder_config(config, out);
  import_experts(config, "num_experts", out);
  out.set_count("expert_feed_forward_length", config.count("intermediate_size"));
  import_window(config, by_layer_types(config, [](std::int64_t layer) { return layer % 2 == 0; }), out);
  out.has_attention_biases = out.has_ffn_biases = true;
  config.refuse(!config.flag("attention_bias", true), "attention_bias", "this architecture without biases");
  for (const auto& [key, usual] : {std::pair{"swiglu_alpha", kSwigluAlpha}, {"swiglu_limit", kSwigluLimit}})
    config.refuse(config.positive(key, usual) != usual, key, "that activation for this architecture");
  out.set("rope.scaling.yarn_truncate", config.flag("rope_parameters.truncate", true));
  config.refuse(!config.has("rope_parameters.rope_type") && !config.has("rope_parameters.type"),
                "rope_scaling", "this architecture without its RoPE settings");
}

}  // namespace

const Architecture kGptOss = {"gpt-oss",         configure_gpt_oss, gpt_oss_forward,
                              kGptOssModelTypes, &kGptOssLayout,    import_gpt_oss_config};

}  // namespace keel::models
