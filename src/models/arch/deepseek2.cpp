#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "models/arch/deepseek.h"
#include "models/layers/latent_attention.h"
#include "models/prediction_head.h"

// DeepSeek V3, Kimi K2 and GLM-4.7-Flash: latent attention, and experts in all but the first layers.

namespace keel::models {
namespace {

constexpr std::string_view kDeepSeekModelTypes[] = {"deepseek_v3", "kimi_k2", "kimi_k25"};
constexpr std::string_view kGlmFlashModelTypes[] = {"glm4_moe_lite"};
constexpr std::string_view kYarnWeightKey = "rope.scaling.yarn_log_multiplier";
constexpr std::int64_t kGlmFlashVocabulary = 154880;

constexpr HfModule kDeepSeekExpertsModules[] = {
    {"mlp.gate.e_score_correction", "exp_probs_b"},
    {"mlp.shared_experts.gate_proj", "ffn_gate_shexp"},
    {"mlp.shared_experts.up_proj", "ffn_up_shexp"},
    {"mlp.shared_experts.down_proj", "ffn_down_shexp"},
    {"eh_proj", "nextn.eh_proj"},
    {"enorm", "nextn.enorm"},
    {"hnorm", "nextn.hnorm"},
    {"shared_head.norm", "nextn.shared_head_norm"},
    {"shared_head.head", "nextn.shared_head_head"},
};
constexpr HfModule kLatentModules[] = {
    {"self_attn.q_a_proj", "attn_q_a"},
    {"self_attn.q_a_layernorm", "attn_q_a_norm"},
    {"self_attn.q_b_proj", "attn_q_b"},
    {"self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa"},
    {"self_attn.kv_a_layernorm", "attn_kv_a_norm"},
    {"self_attn.kv_b_proj", "attn_kv_b"},
};
constexpr HfDefault kDeepSeekDefaults[] = {{"max_position_embeddings", 4096},
                                           {"q_lora_rank", 1536},
                                           {"qk_nope_head_dim", 128},
                                           {"v_head_dim", 128},
                                           {"n_routed_experts", 256},
                                           {"num_experts_per_tok", 8},
                                           {"n_group", 8},
                                           {"topk_group", 4},
                                           {"routed_scaling_factor", 2.5},
                                           {"first_k_dense_replace", 3}};
constexpr HfDefault kGlmFlashDefaults[] = {{"max_position_embeddings", 202752},
                                           {"q_lora_rank", 768},
                                           {"qk_nope_head_dim", 192},
                                           {"v_head_dim", 256},
                                           {"n_routed_experts", 64},
                                           {"num_experts_per_tok", 4},
                                           {"routed_scaling_factor", 1.8},
                                           {"rms_norm_eps", 1e-5}};

Status rearrange_deepseek(const ModelSpec& model, std::vector<formats::TensorInfo>& tensors) {
  const LatentAttentionSpec& spec = *model.first<LatentAttentionSpec>();
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i].name.ends_with(".attn_kv_b.weight") || tensors[i].shape != kv_expansion_shape(spec))
      continue;
    KEEL_ASSIGN(auto parts, split_kv_expansion(tensors[i], spec));
    tensors[i] = std::move(parts[0]);
    tensors.push_back(std::move(parts[1]));
  }
  return {};
}

constexpr HfLayout kDeepSeekLayout = {
    "model.", "layers.", kLatentModules, &kDeepSeekExpertsLayout, kDeepSeekDefaults, rearrange_deepseek};
constexpr HfLayout kGlmFlashLayout = {
    "model.", "layers.", kLatentModules, &kDeepSeekExpertsLayout, kGlmFlashDefaults, rearrange_deepseek};

/// Today's files give the sizes of the cache as those of a key and a value, and the heads' under `_mla`.
LatentAttentionSpec read_latent_attention(Settings& keys, const ModelSpec& model) {
  const std::int64_t cached_size = keys.count("attention.value_length");
  const std::int64_t key_size =
      keys.count_up_to(keys.either("attention.key_length_mla", "attention.key_length"), kMaxHeadSize);
  LatentAttentionSpec spec{
      .heads = model.first<AttentionSpec>()->heads,
      .query_rank = keys.count_or("attention.q_lora_rank", 0),
      .kv_rank = keys.count_up_to("attention.kv_lora_rank", kMaxHeadSize),
      .rotated_size = keys.count("rope.dimension_count"),
      .value_size = keys.count_up_to("attention.value_length_mla", kMaxHeadSize, cached_size),
      .scale = 1 / std::sqrt(static_cast<float>(key_size))};
  spec.plain_size = key_size - spec.rotated_size;
  keys.require(spec.plain_size > 0, "rope.dimension_count",
               fmt::format("must be less than the size of a key, {}", key_size));
  return spec;
}

void configure_deepseek(Settings& keys, ModelSpec& model) {
  model.norm_epsilon = keys.positive("attention.layer_norm_rms_epsilon");
  LatentAttentionSpec attention = read_latent_attention(keys, model);
  const float weight = keys.nonzero(kYarnWeightKey, 0);
  Rope& rope = model.ropes.emplace_back(read_rope(keys, std::min(attention.rotated_size, kMaxHeadSize),
                                                  model.context_length, {RopePairing::kAdjacent}));
  if (weight != 0) {
    // YaRN's magnitude then goes to the whole of each score, and not to its rotated part alone.
    rope.magnitude /= 1 + 0.1F * rope.yarn_log;
    attention.scale *= (1 + weight * rope.yarn_log) * (1 + weight * rope.yarn_log);
  }
  for (LayerSpec& layer : model.layers) layer.mixer = attention;
  set_aside_prediction_layers(keys, model);
  model.runs_prediction_head = true;
  // The files of GLM-4.7-Flash do not state their scoring.
  configure_routing(
      keys, model,
      {.normalize_routing_weights = false,
       .scoring = model.vocab_size == kGlmFlashVocabulary ? Scoring::kSigmoid : Scoring::kSoftmax});
}

Value deepseek_forward(ModelBuilder& b) {
  auto [x, table] = embed_tokens(b);
  x = join_hidden_states(b, x);
  while (const LayerSpec* layer = b.next_layer(x)) {
    const Value heads = latent_attention(b, *layer->find<LatentAttentionSpec>(), rms_norm(b, x, "attn_norm"));
    x = add_mixer(b, x, heads, "attn_output");
    x = add_ffn(b, x, gated_ffn(b, *layer, rms_norm(b, x, "ffn_norm"), Activation::kSilu));
  }
  return logits(b, rms_norm(b, x, "output_norm"), table);
}

/// With this weight in the file, RoPE's usual magnitude is 1 and not YaRN's.
void import_yarn_weight(Settings& config, ImportedConfig& out) {
  const float weight = config.nonzero("rope_parameters.mscale_all_dim", 0);
  const auto key = [&](std::string_view name) { return out.prefix + "rope.scaling." + std::string(name); };
  const std::string_view type =
      config.text(config.either("rope_parameters.rope_type", "rope_parameters.type"), "default");
  if (weight == 0 || type == "default") return;
  const Result<double> factor = out.metadata.real(key("factor"));
  const Result<double> excess = out.metadata.real(key("attn_factor"), 1);
  config.refuse(type != "yarn" || !factor.ok() || !excess.ok(), "rope_parameters.mscale_all_dim",
                "that variant of this RoPE scaling");
  if (!config.status().ok()) return;
  out.set(kYarnWeightKey, 0.1F * weight);
  out.set("rope.scaling.attn_factor",
          static_cast<float>(*excess * (1 + 0.1 * std::log(std::max(*factor, 1.0)))));
}

void import_latent_config(Settings& config, ImportedConfig& out) {
  const std::int64_t rotated = config.count("qk_rope_head_dim", 64);
  const std::int64_t rank = config.count("kv_lora_rank", 512);
  import_sizes(config, out);
  import_rope(config, rotated, context_length_of(config), out);
  import_yarn_weight(config, out);
  config.refuse(!config.flag("rope_interleave", true), "rope_interleave",
                "RoPE on halves for this architecture");
  config.refuse(count_kv_heads(config) != config.count("num_attention_heads"), "num_key_value_heads",
                "groups of heads in latent attention");
  out.set_count("attention.head_count_kv", 1);
  out.set_count("attention.key_length", rank + rotated);
  out.set_count("attention.value_length", rank);
  out.set_count("attention.key_length_mla", config.count("qk_nope_head_dim") + rotated);
  out.set_count("attention.value_length_mla", config.count("v_head_dim"));
  out.set_count("attention.q_lora_rank", config.count_or("q_lora_rank", 0));
  out.set_count("attention.kv_lora_rank", rank);
  out.has_attention_biases = config.flag("attention_bias", false);
  out.set_count("feed_forward_length", config.count("intermediate_size"));
  require_silu(config);
  import_routing(config, out);
}

void import_deepseek_config(Settings& config, ImportedConfig& out) {
  import_latent_config(config, out);
  out.set_count("leading_dense_block_count", config.count_or("first_k_dense_replace", 0));
}

void import_glm_flash_config(Settings& config, ImportedConfig& out) {
  import_latent_config(config, out);
  const std::span<const std::string> types = config.texts("mlp_layer_types");
  const auto is_sparse = [](const std::string& type) { return type == "sparse"; };
  const auto first_sparse = std::ranges::find_if(types, is_sparse);
  config.refuse(!std::all_of(first_sparse, types.end(), is_sparse), "mlp_layer_types",
                "dense layers after those with experts");
  out.set_count("leading_dense_block_count", types.empty() ? 1 : first_sparse - types.begin());
}

}  // namespace

const HfLayout kDeepSeekExpertsLayout = {"model.", "layers.", kDeepSeekExpertsModules, &kDecoderLayout};
const Architecture kDeepSeek2 = {"deepseek2",         configure_deepseek, deepseek_forward,
                                 kDeepSeekModelTypes, &kDeepSeekLayout,   import_deepseek_config};
const Architecture kGlmFlash = {"deepseek2",         configure_deepseek, deepseek_forward,
                                kGlmFlashModelTypes, &kGlmFlashLayout,   import_glm_flash_config};

}  // namespace keel::models
