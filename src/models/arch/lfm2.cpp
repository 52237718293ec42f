#include <algorithm>

#include "base/checked.h"
#include "models/layers/convolution.h"
#include "models/layers/decoder.h"

// LFM2 and LFM2.5: Qwen3's attention in some layers, and a short gated convolution in those that have no KV
// heads.

namespace keel::models {
namespace {

constexpr std::string_view kLfm2ModelTypes[] = {"lfm2"};
constexpr std::string_view kLfm2MoeModelTypes[] = {"lfm2_moe"};

constexpr HfModule kLfm2Modules[] = {
    {"embedding_norm", "token_embd_norm"},
    {"operator_norm", "attn_norm"},
    {"ffn_norm", "ffn_norm"},
    {"self_attn.q_layernorm", "attn_q_norm"},
    {"self_attn.k_layernorm", "attn_k_norm"},
    {"self_attn.out_proj", "attn_output"},
    {"conv.in_proj", "shortconv.in_proj"},
    {"conv.conv", "shortconv.conv", HfModule::Change::kConvolution},
    {"conv.out_proj", "shortconv.out_proj"},
    {"feed_forward.w1", "ffn_gate"},
    {"feed_forward.w3", "ffn_up"},
    {"feed_forward.w2", "ffn_down"},
    {"feed_forward.gate", "ffn_gate_inp", HfModule::Change::kWiden},
    {"feed_forward.expert", "exp_probs_b"},
    {"feed_forward.experts.#.w1", "ffn_gate_exps"},
    {"feed_forward.experts.#.w3", "ffn_up_exps"},
    {"feed_forward.experts.#.w2", "ffn_down_exps"},
};
constexpr HfDefault kLfm2Defaults[] = {
    {"rope_theta", 1e6},           {"num_key_value_heads", 8},        {"max_position_embeddings", 128000},
    {"tie_word_embeddings", true}, {"block_ffn_dim_multiplier", 1.0}, {"num_dense_layers", 2},
    {"num_experts", 32},           {"num_experts_per_tok", 4}};
constexpr HfLayout kLfm2Layout = {"model.", "layers.", kLfm2Modules, &kDecoderLayout, kLfm2Defaults};

void configure_lfm2(Settings& keys, ModelSpec& model) {
  configure_decoder(keys, model, {RopePairing::kHalves});
  const ShortConvSpec convolution{read_conv_taps(keys, "shortconv.l_cache")};
  for (LayerSpec& layer : model.layers) {
    if (layer.find<AttentionSpec>()->kv_heads == 0) layer.mixer = convolution;
  }
}

void configure_lfm2_moe(Settings& keys, ModelSpec& model) {
  configure_lfm2(keys, model);
  configure_routing(keys, model, {.scoring = Scoring::kSigmoid, .sum_epsilon = 1e-6F});
}

Value lfm2_forward(ModelBuilder& b) {
  auto [x, table] = embed_tokens(b);
  while (const LayerSpec* layer = b.next_layer(x)) {
    const Value normed = rms_norm(b, x, "attn_norm");
    if (const auto* attention = layer->find<AttentionSpec>()) {
      x = add_mixer(b, x, attend(b, *attention, norm_heads(b, project_qkv(b, *attention, normed))),
                    "attn_output");
    } else {
      x = add_mixer(b, x, short_conv(b, *layer->find<ShortConvSpec>(), normed), "shortconv.out_proj");
    }
    x = add_ffn(b, x, gated_ffn(b, *layer, rms_norm(b, x, "ffn_norm"), Activation::kSilu));
  }
  // Despite its name, this is the last norm.
  return logits(b, rms_norm(b, x, "token_embd_norm"), table);
}

void import_lfm2_mixers(Settings& config, ImportedConfig& out) {
  import_attention_config(config, out);
  out.tied = config.flag("tie_embedding", out.tied);
  out.set("attention.layer_norm_rms_epsilon", config.positive("norm_eps", 1e-5));
  out.set_count("shortconv.l_cache", config.count("conv_L_cache", 3));
  const bool has_biases = config.flag("conv_bias", false);
  out.optional_tensors = {{"shortconv.in_proj.bias", "shortconv.in_proj.weight", "conv_bias", has_biases},
                          {"shortconv.conv.bias", "shortconv.conv.weight", "conv_bias", has_biases},
                          {"shortconv.out_proj.bias", "shortconv.out_proj.weight", "conv_bias", has_biases}};
  const std::span<const std::string> types = config.texts("layer_types");
  const std::vector<std::int64_t> listed = config.integers("full_attn_idxs");
  out.set_counts("attention.head_count_kv", count_layers(config), [&](std::int64_t layer) {
    const bool has_attention = layer < std::ssize(types)
                                   ? types[layer] != "conv"
                                   : listed.empty() || std::ranges::count(listed, layer) > 0;
    return has_attention ? count_kv_heads(config) : 0;
  });
}

void import_lfm2_config(Settings& config, ImportedConfig& out) {
  import_lfm2_mixers(config, out);
  std::int64_t size = config.count(config.either("block_ff_dim", "intermediate_size"));
  if (config.flag("block_auto_adjust_ff_dim", true)) {
    size = 2 * size / 3;
    if (config.has("block_ffn_dim_multiplier")) {
      const double scaled = static_cast<double>(size) * config.positive("block_ffn_dim_multiplier");
      size = round_up(static_cast<std::int64_t>(std::min<double>(scaled, Settings::kMaxCount)),
                      config.count("block_multiple_of", 256));
    }
  }
  out.set_count("feed_forward_length", size);
}

void import_lfm2_moe_config(Settings& config, ImportedConfig& out) {
  import_lfm2_mixers(config, out);
  import_experts(config, "num_experts", out);
  import_sigmoid_scoring(config, "use_expert_bias", config.flag("use_expert_bias", true), out);
  out.set_count("feed_forward_length", config.count("intermediate_size"));
  out.set_count("expert_feed_forward_length", config.count("moe_intermediate_size"));
  out.set_count("leading_dense_block_count", config.count_or("num_dense_layers", 0));
  out.set("expert_weights_norm", config.flag("norm_topk_prob", true));
  out.set("expert_weights_scale", config.positive("routed_scaling_factor", 1));
}

}  // namespace

const Architecture kLfm2 = {"lfm2",       configure_lfm2,     lfm2_forward, kLfm2ModelTypes,
                            &kLfm2Layout, import_lfm2_config, true};
const Architecture kLfm2Moe = {"lfm2moe",    configure_lfm2_moe,     lfm2_forward, kLfm2MoeModelTypes,
                               &kLfm2Layout, import_lfm2_moe_config, true};

}  // namespace keel::models
