#include "models/arch/qwen.h"

// Qwen3 with experts in every layer.

namespace keel::models {
namespace {

constexpr std::string_view kQwen3MoeModelTypes[] = {"qwen3_moe"};
constexpr HfDefault kQwen3MoeDefaults[] = {
    {"max_position_embeddings", 32768}, {"sliding_window", 4096}, {"intermediate_size", 6144},
    {"num_key_value_heads", 4},         {"num_experts", 128},     {"num_experts_per_tok", 8},
    {"moe_intermediate_size", 768}};
constexpr HfLayout kQwen3MoeLayout = {"model.", "layers.", {}, &kDecoderLayout, kQwen3MoeDefaults};

void configure_qwen3moe(Settings& keys, ModelSpec& model) {
  configure_qwen2(keys, model);
  configure_experts(keys, model, keys.count("expert_used_count"));
}

void import_qwen3moe_config(Settings& config, ImportedConfig& out) {
  import_decoder_config(config, out);
  require_silu(config);
  out.has_attention_biases = config.flag("attention_bias", false);
  import_experts(config, "num_experts", out);
  out.set_count("expert_feed_forward_length", config.count("moe_intermediate_size"));
  if (!config.flag("norm_topk_prob", false)) out.set("expert_weights_norm", false);
  if (config.flag("use_sliding_window", false)) import_window(config, every_layer, out);
  config.refuse(config.count("decoder_sparse_step", 1) != 1, "decoder_sparse_step",
                "dense layers among those with experts");
  config.refuse(config.has("mlp_only_layers"), "mlp_only_layers", "dense layers among those with experts");
}

}  // namespace

const Architecture kQwen3Moe = {"qwen3moe",          configure_qwen3moe, qwen3_forward,
                                kQwen3MoeModelTypes, &kQwen3MoeLayout,   import_qwen3moe_config};

}  // namespace keel::models
