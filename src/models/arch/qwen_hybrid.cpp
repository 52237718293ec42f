#include <cmath>

#include "base/errors.h"
#include "formats/assembled.h"
#include "models/arch/qwen.h"
#include "models/layers/convolution.h"
#include "models/layers/delta_net.h"
#include "models/prediction_head.h"

// What Qwen3-Next and Qwen3.5 share. Three layers in four have a gated delta net, and the fourth has Qwen3's
// attention with a gate on its output.

namespace keel::models {
namespace {

constexpr std::string_view kRecurrentLayersKey = "attention.recurrent_layers";
constexpr std::int64_t kUsualAttentionInterval = 4;
constexpr std::int64_t kMaxDeltaNetSize = 1 << 12;

constexpr HfModule kQwenHybridModules[] = {
    {"norm", "output_norm", HfModule::Change::kAddOne},
    {"input_layernorm", "attn_norm", HfModule::Change::kAddOne},
    {"post_attention_layernorm", "post_attention_norm", HfModule::Change::kAddOne},
    {"self_attn.q_norm", "attn_q_norm", HfModule::Change::kAddOne},
    {"self_attn.k_norm", "attn_k_norm", HfModule::Change::kAddOne},
    {"linear_attn.conv1d", "ssm_conv1d", HfModule::Change::kConvolution},
    {"linear_attn.dt", "ssm_dt"},
    {"linear_attn.A_log", "ssm_a", HfModule::Change::kNone, ""},
    {"linear_attn.norm", "ssm_norm"},
    {"linear_attn.out_proj", "ssm_out"},
    {"mlp.shared_expert.gate_proj", "ffn_gate_shexp"},
    {"mlp.shared_expert.up_proj", "ffn_up_shexp"},
    {"mlp.shared_expert.down_proj", "ffn_down_shexp"},
    {"mlp.shared_expert_gate", "ffn_gate_inp_shexp", HfModule::Change::kWiden},
    {"fc", "nextn.eh_proj"},
    {"pre_fc_norm_embedding", "nextn.enorm", HfModule::Change::kAddOne},
    {"pre_fc_norm_hidden", "nextn.hnorm", HfModule::Change::kAddOne},
    {"head_norm", "nextn.shared_head_norm", HfModule::Change::kAddOne},
};

DeltaNetSpec read_delta_net(Settings& keys, HeadOrder head_order) {
  const auto size = [&](std::string_view key) { return keys.count_up_to(key, kMaxDeltaNetSize); };
  DeltaNetSpec spec{.key_heads = size("ssm.group_count"),
                    .value_heads = size("ssm.time_step_rank"),
                    .key_size = size("ssm.state_size"),
                    .conv_taps = read_conv_taps(keys, "ssm.conv_kernel"),
                    .head_order = head_order};
  const std::int64_t value_width = keys.count("ssm.inner_size");
  spec.value_size = value_width / spec.value_heads;
  keys.require(value_width % spec.value_heads == 0, "ssm.inner_size",
               fmt::format("must be a multiple of the {} value heads", spec.value_heads));
  keys.require(spec.value_heads % spec.key_heads == 0, "ssm.group_count",
               fmt::format("must divide the {} value heads", spec.value_heads));
  return spec;
}

}  // namespace

void configure_qwen_hybrid(Settings& keys, ModelSpec& model, HeadOrder head_order) {
  configure_decoder(keys, model, {RopePairing::kHalves});
  const DeltaNetSpec delta_net = read_delta_net(keys, head_order);
  const std::int64_t interval = keys.count("full_attention_interval", kUsualAttentionInterval);
  const std::vector<bool> recurrent = keys.flags(kRecurrentLayersKey);
  keys.require(!keys.has(kRecurrentLayersKey) || recurrent.size() == model.layers.size(), kRecurrentLayersKey,
               "must have an entry for each layer");
  set_aside_prediction_layers(keys, model);
  model.runs_prediction_head = true;
  if (!keys.status().ok()) return;

  for (std::size_t number = 0; number < model.layers.size(); ++number) {
    if (recurrent.empty() ? (number + 1) % interval != 0 : recurrent[number])
      model.layers[number].mixer = delta_net;
  }
  model.for_each_attention(
      [](AttentionSpec& attention, std::size_t /*layer*/) { attention.has_output_gate = true; });
}

void configure_qwen_hybrid_experts(Settings& keys, ModelSpec& model) {
  const std::int64_t shared_size =
      keys.count_or("expert_shared_feed_forward_length", model.first<DenseSpec>()->size);
  configure_experts(keys, model, keys.count("expert_used_count"));
  model.for_each_experts([&](ExpertsSpec& experts) {
    experts.shared_size = shared_size;
    experts.has_shared_gate = true;
  });
}

Value qwen_hybrid_forward(ModelBuilder& b) {
  auto [x, table] = embed_tokens(b);
  x = join_hidden_states(b, x);
  while (const LayerSpec* layer = b.next_layer(x)) {
    const Value normed = rms_norm(b, x, "attn_norm");
    if (const auto* attention = layer->find<AttentionSpec>()) {
      const Qkv heads = norm_heads(b, project_qkv(b, *attention, normed));
      x = add_mixer(b, x, attend(b, *attention, heads), "attn_output");
    } else {
      x = add_mixer(b, x, gated_delta_net(b, *layer->find<DeltaNetSpec>(), normed), "ssm_out");
    }
    x = add_ffn(b, x, gated_ffn(b, *layer, rms_norm(b, x, "post_attention_norm"), Activation::kSilu));
  }
  return logits(b, rms_norm(b, x, "output_norm"), table);
}

void import_qwen_hybrid_config(Settings& config, ImportedConfig& out) {
  out.rotates_partly = true;
  import_attention_config(config, out);
  require_silu(config);
  out.has_attention_biases = config.flag("attention_bias", false);
  const std::int64_t value_heads = config.count("linear_num_value_heads", 32);
  out.set_count("ssm.conv_kernel", config.count("linear_conv_kernel_dim", 4));
  out.set_count("ssm.state_size", config.count("linear_key_head_dim", 128));
  out.set_count("ssm.group_count", config.count("linear_num_key_heads", 16));
  out.set_count("ssm.time_step_rank", value_heads);
  const std::int64_t value_width = value_heads * config.count("linear_value_head_dim", 128);
  config.require(value_width <= Settings::kMaxCount, "linear_value_head_dim", "is too large");
  out.set_count("ssm.inner_size", value_width);
  out.set_count("full_attention_interval", config.count("full_attention_interval", kUsualAttentionInterval));

  const std::span<const std::string> types = config.texts("layer_types");
  if (std::ssize(types) != config.count("num_hidden_layers")) return;  // The caller refuses another length.
  out.set_flags(kRecurrentLayersKey, std::ssize(types),
                [&](std::int64_t layer) { return types[layer] == "linear_attention"; });
}

void import_qwen_hybrid_experts(Settings& config, ImportedConfig& out) {
  import_experts(config, "num_experts", out);
  out.set_count("expert_feed_forward_length", config.count("moe_intermediate_size", 512));
  out.set_count("expert_shared_feed_forward_length", config.count("shared_expert_intermediate_size", 512));
}

Status rearrange_qwen_hybrid(const ModelSpec& /*model*/, std::vector<formats::TensorInfo>& tensors) {
  for (formats::TensorInfo& tensor : tensors) {
    if (!tensor.name.ends_with(".ssm_a")) continue;
    KEEL_ASSIGN(tensor, formats::each_value(tensor, [](float a_log) { return -std::exp(a_log); }));
  }
  return {};
}

const HfLayout kQwenHybridLayout = {"model.", "layers.", kQwenHybridModules, &kDecoderLayout};

}  // namespace keel::models
