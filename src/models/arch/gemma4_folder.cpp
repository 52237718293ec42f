#include <algorithm>

#include "base/errors.h"
#include "models/arch/gemma4.h"

// Gemma 4's config and tensor names in transformers.

namespace keel::models {
namespace {

constexpr HfModule kGemma4Modules[] = {
    {"embed_tokens_per_layer", "per_layer_token_embd"},
    {"per_layer_model_projection", "per_layer_model_proj"},
    {"per_layer_projection_norm", "per_layer_proj_norm"},
    {"post_attention_layernorm", "post_attention_norm"},
    {"pre_feedforward_layernorm", "ffn_norm"},
    {"post_feedforward_layernorm", "post_ffw_norm"},
    {"post_feedforward_layernorm_1", "post_ffw_norm_1"},
    {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
    {"post_feedforward_layernorm_2", "post_ffw_norm_2"},
    {"router.proj", "ffn_gate_inp", HfModule::Change::kWiden},
    {"router.scale", "ffn_gate_inp", HfModule::Change::kNone, ".scale"},
    {"router.per_expert_scale", "ffn_down_exps", HfModule::Change::kNone, ".scale"},
    {"experts.gate_up_proj", "ffn_gate_exps", HfModule::Change::kHalves},
    {"experts.down_proj", "ffn_down_exps"},
    {"per_layer_input_gate", "inp_gate"},
    {"per_layer_projection", "proj"},
    {"post_per_layer_input_norm", "post_norm"},
    {"layer_scalar", "layer_output_scale"},
};
constexpr HfDefault kGemma4Defaults[] = {{"vocab_size", 262144},
                                         {"head_dim", 256},
                                         {"num_key_value_heads", 4},
                                         {"max_position_embeddings", 131072},
                                         {"tie_word_embeddings", true}};

/// Returns the head size of the layers without a window. Older configs state it once, and newer ones by
/// layer.
std::int64_t import_gemma4_heads(Settings& config, const LayerTest& is_windowed, ImportedConfig& out) {
  const std::int64_t usual_size = config.count("head_dim");
  const std::int64_t usual_heads = count_kv_heads(config);
  std::int64_t full_size = usual_size;
  std::int64_t full_heads = usual_heads;
  if (!config.has("per_layer_config")) {
    full_size = config.count("global_head_dim", 512);
    if (config.flag("attention_k_eq_v", false))
      full_heads = config.count("num_global_key_value_heads", usual_heads);
  }
  std::optional<std::int64_t> sizes[2];  // Without and with a window.
  out.set_counts("attention.head_count_kv", count_layers(config), [&](std::int64_t layer) {
    const bool has_window = is_windowed(layer);
    const std::string key = fmt::format("per_layer_config.{}.head_dim", layer);
    const std::int64_t size = config.count_up_to(key, kMaxHeadSize, has_window ? usual_size : full_size);
    std::optional<std::int64_t>& of_kind = sizes[has_window ? 1 : 0];
    config.refuse(of_kind.value_or(size) != size, key, "head sizes that differ among layers of one kind");
    of_kind = size;
    return config.count(fmt::format("per_layer_config.{}.num_key_value_heads", layer),
                        has_window ? usual_heads : full_heads);
  });
  for (const std::string_view key :
       {"attention.key_length", "attention.value_length", "rope.dimension_count"}) {
    out.set_count(key, sizes[0].value_or(1));
    out.set_count(fmt::format("{}_swa", key), sizes[1].value_or(usual_size));
  }
  return sizes[0].value_or(1);
}

/// The layers without a window rotate only their fastest pairs. GGUF stops the others with a huge factor.
void import_gemma4_rope(Settings& config, std::int64_t head_size, ImportedConfig& out) {
  constexpr float kStopped = 1e30F;
  constexpr std::string_view kFullType = "rope_parameters.full_attention.rope_type";
  constexpr std::string_view kWindowType = "rope_parameters.sliding_attention.rope_type";
  const std::string_view type = config.text(kFullType, "proportional");
  config.refuse(type != "proportional" && type != "default", kFullType,
                "that RoPE scaling for this architecture");
  config.refuse(config.text(kWindowType, "default") != "default", kWindowType,
                "that RoPE scaling for this architecture");
  out.set("rope.freq_base", config.positive("rope_parameters.full_attention.rope_theta", 1e6));
  out.set("rope.freq_base_swa", config.positive("rope_parameters.sliding_attention.rope_theta", 1e4));
  std::vector<float>& factors = out.tensors[kRopeFactors];
  factors.assign(static_cast<std::size_t>(head_size / 2), 1);
  if (type != "proportional") return;
  const float share = std::min(config.positive("rope_parameters.full_attention.partial_rotary_factor",
                                               config.has(kFullType) ? 1 : 0.25),
                               1.0F);
  std::ranges::fill(factors, config.positive("rope_parameters.full_attention.factor", 1));
  std::fill(factors.begin() + static_cast<std::int64_t>(share * static_cast<float>(head_size)) / 2,
            factors.end(), kStopped);
}

}  // namespace

void import_gemma4_config(Settings& config, ImportedConfig& out) {
  import_sizes(config, out);
  const bool is_unified = config.text("model_type", "").starts_with("gemma4_unified");
  const std::int64_t layers = count_layers(config);
  const LayerTest listed = by_layer_types(config, [](std::int64_t layer) { return (layer + 1) % 6 != 0; });
  const LayerTest is_windowed = [&](std::int64_t layer) { return layer + 1 < layers && listed(layer); };
  out.set_count("attention.sliding_window", config.count("sliding_window", is_unified ? 1024 : 512));
  out.set_flags("attention.sliding_window_pattern", layers, is_windowed);
  import_gemma4_rope(config, import_gemma4_heads(config, is_windowed, out), out);
  out.has_attention_biases = config.flag("attention_bias", false);

  const std::int64_t shared = config.count_or("num_kv_shared_layers", 0);
  const std::int64_t size = config.count("intermediate_size");
  const bool doubles = config.flag("use_double_wide_mlp", false);
  out.set_count("attention.shared_kv_layers", shared);
  out.set_counts("feed_forward_length", layers,
                 [&](std::int64_t layer) { return doubles && layer >= layers - shared ? 2 * size : size; });
  const std::int64_t embedding_size =
      config.has("hidden_size_per_layer_input") ? config.count_or("hidden_size_per_layer_input", 0) : 256;
  out.set_count("embedding_length_per_layer_input",
                is_unified || config.has("hidden_size_per_layer_input.is_null") ? 0 : embedding_size);
  if (config.flag("enable_moe_block", false)) {
    out.set_count("expert_count", config.count("num_experts"));
    out.set_count("expert_used_count", config.count("top_k_experts"));
    out.set_count("expert_feed_forward_length",
                  config.count(config.either("moe_intermediate_size", "expert_intermediate_size")));
  }
  // Without the key, llama.cpp would take a cap of 30.
  out.set("final_logit_softcapping", config.nonzero("final_logit_softcapping", 0));
  config.refuse(config.text("hidden_activation", "gelu_pytorch_tanh") != "gelu_pytorch_tanh",
                "hidden_activation", "that activation for this architecture");
  config.refuse(config.text("use_bidirectional_attention", "vision") != "vision",
                "use_bidirectional_attention", "embedding models");
}

const HfLayout kGemma4Layout = {"model.", "layers.", kGemma4Modules, &kDecoderLayout, kGemma4Defaults};

}  // namespace keel::models
