#include <algorithm>

#include "models/layers/decoder.h"
#include "models/layers/mamba2.h"
#include "models/prediction_head.h"

// Nemotron H and Nemotron 3. A layer has one part: Mamba2, attention without RoPE, or a feed-forward block
// with a squared ReLU.

namespace keel::models {
namespace {

constexpr std::string_view kNemotronModelTypes[] = {"nemotron_h"};

constexpr HfModule kNemotronModules[] = {
    {"embeddings", "token_embd"},
    {"embedding", "token_embd"},
    {"norm_f", "output_norm"},
    {"lm_head", "output"},
    {"norm", "attn_norm"},
    {"mixer.in_proj", "ssm_in"},
    {"mixer.conv1d", "ssm_conv1d", HfModule::Change::kConvolution},
    {"mixer.dt", "ssm_dt"},
    {"mixer.A_log", "ssm_a", HfModule::Change::kNone, ""},
    {"mixer.D", "ssm_d", HfModule::Change::kNone, ""},
    {"mixer.norm", "ssm_norm"},
    {"mixer.out_proj", "ssm_out"},
    {"mixer.q_proj", "attn_q"},
    {"mixer.k_proj", "attn_k"},
    {"mixer.v_proj", "attn_v"},
    {"mixer.o_proj", "attn_output"},
    {"mixer.up_proj", "ffn_up"},
    {"mixer.down_proj", "ffn_down"},
    {"mixer.gate", "ffn_gate_inp", HfModule::Change::kWiden},
    {"mixer.gate.e_score_correction", "exp_probs_b"},
    {"mixer.experts.#.up_proj", "ffn_up_exps"},
    {"mixer.experts.#.down_proj", "ffn_down_exps"},
    {"mixer.shared_experts.up_proj", "ffn_up_shexp"},
    {"mixer.shared_experts.down_proj", "ffn_down_shexp"},
    {"mixer.fc1_latent_proj", "ffn_latent_down"},
    {"mixer.fc2_latent_proj", "ffn_latent_up"},
};
constexpr HfDefault kNemotronDefaults[] = {{"head_dim", 128},
                                           {"num_key_value_heads", 8},
                                           {"max_position_embeddings", 4096},
                                           {"n_routed_experts", 8},
                                           {"num_experts_per_tok", 2}};
constexpr HfLayout kNemotronLayout = {"backbone.", "layers.",         kNemotronModules,
                                      nullptr,     kNemotronDefaults, rearrange_mamba2};

void configure_nemotron(Settings& keys, ModelSpec& model) {
  // The files have RoPE's keys, but the model does not rotate.
  read_rope(keys, model.first<AttentionSpec>()->head_size, model.context_length, {});
  model.norm_epsilon =
      keys.positive(keys.either("attention.layer_norm_rms_epsilon", "attention.layer_norm_epsilon"));
  set_aside_prediction_layers(keys, model);
  const Mamba2Spec mamba = read_mamba2(keys);
  for (LayerSpec& layer : model.layers) {
    if (layer.find<DenseSpec>()->size > 0) {
      keys.require(layer.find<AttentionSpec>()->kv_heads == 0, "attention.head_count_kv",
                   "must be 0 in the layers with a feed-forward block");
      layer.mixer = std::monostate();
      continue;
    }
    if (layer.find<AttentionSpec>()->kv_heads == 0) layer.mixer = mamba;
    layer.ffn = std::monostate();
  }
}

void configure_nemotron_moe(Settings& keys, ModelSpec& model) {
  configure_nemotron(keys, model);
  configure_routing(keys, model,
                    {.normalize_routing_weights = false,
                     .scoring = Scoring::kSigmoid,
                     .latent_size = keys.count_or("moe_latent_size", 0)});
}

/// The experts have no gate, and may work in a space of their own.
Value nemotron_experts(ModelBuilder& b, const ExpertsSpec& spec, Value x,
                       const std::function<Value(Value)>& activate) {
  const Routing routing = route(b, spec, x);
  const Value latent = spec.latent_size > 0 ? b.linear(x, "ffn_latent_down", spec.latent_size) : x;
  const Shape shape = b.shape(latent);
  Value rows = multiply_by_experts(b, spec, routing, b.graph().reshape(latent, {shape[0], 1, shape[1]}),
                                   "ffn_up_exps", spec.size);
  rows = multiply_by_experts(b, spec, routing, activate(rows), "ffn_down_exps", shape[1]);
  Value routed = b.named(b.graph().weighted_sum(rows, routing.weights), "ffn_mixed");
  if (spec.latent_size > 0) routed = b.linear(routed, "ffn_latent_up", b.spec().hidden_size);
  return b.graph().add(routed, plain_ffn(b, {spec.shared_size}, x, activate, "_shexp"));
}

Value nemotron_forward(ModelBuilder& b) {
  const auto activate = [&](Value up) { return b.graph().unary(up, Unary::kSquaredRelu); };
  auto [x, table] = embed_tokens(b);
  while (const LayerSpec* layer = b.next_layer(x)) {
    if (b.is_last_layer() && std::holds_alternative<std::monostate>(layer->mixer)) b.drop_unwanted_rows();
    x = b.wanted(x);
    const Value normed = rms_norm(b, x, "attn_norm");
    if (const auto* attention = layer->find<AttentionSpec>()) {
      x = add_mixer(b, x, attend(b, *attention, project_qkv(b, *attention, normed)), "attn_output");
    } else if (const auto* mamba = layer->find<Mamba2Spec>()) {
      x = add_mixer(b, x, mamba2(b, *mamba, normed), "ssm_out");
    } else if (const auto* experts = layer->find<ExpertsSpec>()) {
      x = add_ffn(b, x, nemotron_experts(b, *experts, normed, activate));
    } else {
      x = add_ffn(b, x, plain_ffn(b, *layer->find<DenseSpec>(), normed, activate));
    }
  }
  return logits(b, rms_norm(b, x, "output_norm"), table);
}

/// A letter for each layer: M for Mamba2, * for attention, - for a dense block and E for experts.
std::string layer_pattern(Settings& config) {
  const std::string_view list_key = config.either("layers_block_type", "layer_types");
  const std::string_view key = config.either(list_key, "hybrid_override_pattern");
  std::string pattern(key == list_key ? "" : config.text(key, ""));
  for (const std::string& type : config.texts(list_key)) {
    constexpr std::pair<std::string_view, char> kLetters[] = {
        {"linear_attention", 'M'}, {"mamba", 'M'}, {"full_attention", '*'},
        {"attention", '*'},        {"mlp", '-'},   {"moe", 'E'}};
    const auto* known = std::ranges::find(kLetters, type, [](const auto& entry) { return entry.first; });
    pattern += known != std::end(kLetters) ? known->second : '?';
  }
  config.require(!pattern.empty() && std::ssize(pattern) <= kMaxLayers, key,
                 "must give the kind of each layer");
  config.refuse(pattern.find_first_not_of("M*-E") != std::string::npos, key, "that kind of layer");
  config.refuse(pattern.find('-') != std::string::npos && pattern.find('E') != std::string::npos, key,
                "dense layers among those with experts for this architecture");
  return config.status().ok() ? pattern : "M";
}

void import_nemotron_config(Settings& config, ImportedConfig& out) {
  const std::string pattern = layer_pattern(config);
  const bool has_experts = pattern.find('E') != std::string::npos;
  if (has_experts) out.set_architecture(kNemotronHMoe.name);
  import_sizes(config, out, std::ssize(pattern));
  for (const std::string_view key : {"attention.layer_norm_rms_epsilon", "attention.layer_norm_epsilon"})
    out.set(key, config.positive("layer_norm_epsilon", 1e-5));
  const std::int64_t size = config.count(has_experts ? "moe_intermediate_size" : "intermediate_size");
  out.set_counts("feed_forward_length", std::ssize(pattern), [&](std::int64_t layer) {
    return pattern[layer] == '-' || pattern[layer] == 'E' ? size : 0;
  });
  out.set_counts("attention.head_count_kv", std::ssize(pattern),
                 [&](std::int64_t layer) { return pattern[layer] == '*' ? count_kv_heads(config) : 0; });
  out.has_ffn_biases = config.flag("mlp_bias", false);
  config.refuse(config.text("mlp_hidden_act", "relu2") != "relu2", "mlp_hidden_act",
                "that activation for this architecture");
  require_silu(config, "mamba_hidden_act");
  import_mamba2(
      config,
      {config.count("mamba_num_heads", 128), config.count("mamba_head_dim", 64),
       config.count(config.either("mamba_n_groups", "n_groups"), 8), config.count("ssm_state_size", 128),
       config.count(config.either("mamba_d_conv", "conv_kernel"), 4)},
      config.either("mamba_conv_bias", "use_conv_bias"), "use_bias", out);
  if (!has_experts) return;
  import_routing(config, out);
  out.set_count("expert_shared_feed_forward_length", config.count("moe_shared_expert_intermediate_size"));
  if (config.has("moe_latent_size")) out.set_count("moe_latent_size", config.count("moe_latent_size"));
}

}  // namespace

const Architecture kNemotronH = {"nemotron_h",
                                 configure_nemotron,
                                 nemotron_forward,
                                 kNemotronModelTypes,
                                 &kNemotronLayout,
                                 import_nemotron_config,
                                 true};
const Architecture kNemotronHMoe = {"nemotron_h_moe",
                                    configure_nemotron_moe,
                                    nemotron_forward,
                                    {},
                                    &kNemotronLayout,
                                    import_nemotron_config,
                                    true};

}  // namespace keel::models
