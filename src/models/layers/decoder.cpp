#include "models/layers/decoder.h"

#include <algorithm>

#include "base/errors.h"

namespace keel::models {
namespace {

constexpr std::string_view kWindowKey = "attention.sliding_window";
constexpr std::string_view kPatternKey = "attention.sliding_window_pattern";

constexpr HfModule kDecoderModules[] = {
    {"embed_tokens", "token_embd"},
    {"norm", "output_norm"},
    {"lm_head", "output"},
    {"input_layernorm", "attn_norm"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {"self_attn.o_proj", "attn_output"},
    {"post_attention_layernorm", "ffn_norm"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
    {"mlp.gate", "ffn_gate_inp", HfModule::Change::kWiden},
    {"mlp.experts.#.gate_proj", "ffn_gate_exps"},
    {"mlp.experts.#.up_proj", "ffn_up_exps"},
    {"mlp.experts.#.down_proj", "ffn_down_exps"},
    {"mlp.experts.gate_up_proj", "ffn_gate_exps", HfModule::Change::kHalves},
    {"mlp.experts.down_proj", "ffn_down_exps"},
};

/// The last layer of every period has no window. With a period of 0, all have one.
bool has_window(std::int64_t layer, std::int64_t period) { return period == 0 || (layer + 1) % period != 0; }

void configure_windows(Settings& keys, ModelSpec& model, std::int64_t period) {
  if (keys.nonzero(kWindowKey, 0) == 0) return;
  const std::int64_t size = keys.count(kWindowKey);
  const std::vector<bool> pattern = keys.flags(kPatternKey);
  if (pattern.empty() && keys.has(kPatternKey)) period = keys.count_or(kPatternKey, 0);
  keys.require(pattern.empty() || pattern.size() == model.layers.size(), kPatternKey,
               "must have an entry for each layer");
  if (!keys.status().ok()) return;
  model.for_each_attention([&](AttentionSpec& attention, std::size_t layer) {
    const bool is_windowed =
        pattern.empty() ? has_window(static_cast<std::int64_t>(layer), period) : pattern[layer];
    attention.window = is_windowed ? size : 0;
  });
}

}  // namespace

void configure_decoder(Settings& keys, ModelSpec& model, const RopeDefaults& rope,
                       std::int64_t window_period) {
  const AttentionSpec usual = *model.first<AttentionSpec>();
  model.norm_epsilon = keys.positive("attention.layer_norm_rms_epsilon");
  const float scale = keys.nonzero("attention.scale", usual.scale);
  model.ropes = {read_rope(keys, usual.head_size, model.context_length, rope)};
  model.for_each_attention([&](AttentionSpec& attention, std::size_t /*layer*/) {
    attention.scale = scale;
    attention.rope = 0;
  });
  configure_windows(keys, model, window_period);
}

void configure_experts(Settings& keys, ModelSpec& model, std::int64_t divisor) {
  const ExpertsSpec experts{
      keys.count("expert_count"), keys.count("expert_used_count"),
      keys.count("expert_feed_forward_length", model.first<DenseSpec>()->size / divisor),
      keys.flag("expert_weights_norm", true)};
  keys.require(experts.used <= experts.count, "expert_used_count",
               fmt::format("must be at most the {} experts", experts.count));
  for (LayerSpec& layer : model.layers) layer.ffn = experts;
}

void remove_rope(ModelSpec& model) {
  model.ropes.clear();
  model.for_each_attention([](AttentionSpec& attention, std::size_t /*layer*/) { attention.rope.reset(); });
}

Value decoder_forward(ModelBuilder& b) {
  auto [x, table] = embed_tokens(b);
  while (const LayerSpec* layer = b.next_layer(x)) {
    const AttentionSpec& attention = *layer->find<AttentionSpec>();
    const Qkv heads = project_qkv(b, attention, rms_norm(b, x, "attn_norm"));
    x = add_mixer(b, x, attend(b, attention, heads), "attn_output");
    x = add_ffn(b, x, gated_ffn(b, *layer, rms_norm(b, x, "ffn_norm"), Activation::kSilu));
  }
  return logits(b, rms_norm(b, x, "output_norm"), table);
}

std::int64_t import_sizes(Settings& config, ImportedConfig& out, std::optional<std::int64_t> layers) {
  const std::int64_t hidden_size = config.count("hidden_size");
  const std::int64_t heads = config.count("num_attention_heads");
  const std::int64_t head_size = config.count("head_dim", hidden_size / heads);
  out.set_count("block_count", layers ? *layers : count_layers(config));
  out.set_count("context_length", context_length_of(config));
  out.set_count("embedding_length", hidden_size);
  out.set_count("attention.head_count", heads);
  out.set_count("attention.head_count_kv", count_kv_heads(config));
  out.set_count("attention.key_length", head_size);
  out.set_count("attention.value_length", head_size);
  out.set("attention.layer_norm_rms_epsilon", config.positive("rms_norm_eps", 1e-6));
  out.tied = config.flag("tie_word_embeddings", false);
  return head_size;
}

void import_attention_config(Settings& config, ImportedConfig& out) {
  import_rope(config, import_sizes(config, out), context_length_of(config), out);
}

void import_decoder_config(Settings& config, ImportedConfig& out) {
  import_attention_config(config, out);
  out.set_count("feed_forward_length", config.count("intermediate_size"));
}

void require_silu(Settings& config, std::string_view key) {
  const std::string_view activation = config.text(key, "silu");
  config.refuse(activation != "silu" && activation != "swish", key, "that activation for this architecture");
}

void import_experts(Settings& config, std::string_view count_key, ImportedConfig& out) {
  out.set_count("expert_count",
                config.count(config.has("num_local_experts") ? "num_local_experts" : count_key));
  out.set_count("expert_used_count", config.count("num_experts_per_tok"));
}

LayerTest by_layer_types(Settings& config, LayerTest otherwise) {
  const std::span<const std::string> types = config.texts("layer_types");
  if (types.empty()) return otherwise;
  return [=](std::int64_t layer) { return layer < std::ssize(types) && types[layer] == "sliding_attention"; };
}

void import_window(Settings& config, const LayerTest& is_windowed, ImportedConfig& out) {
  if (!config.has("sliding_window")) return;
  const std::int64_t layers = count_layers(config);
  std::vector<std::uint8_t> windowed(static_cast<std::size_t>(layers));
  for (std::int64_t layer = 0; layer < layers; ++layer) windowed[layer] = is_windowed(layer) ? 1 : 0;
  if (std::ranges::count(windowed, 1) == 0) return;
  out.set_count(kWindowKey, config.count("sliding_window"));

  // Older readers know only a period.
  const auto first_global = std::ranges::find(windowed, 0);
  const std::int64_t period = first_global == windowed.end() ? 0 : first_global - windowed.begin() + 1;
  for (std::int64_t layer = 0; layer < layers; ++layer) {
    if (has_window(layer, period) == (windowed[layer] == 1)) continue;
    return out.set_flags(kPatternKey, layers, is_windowed);
  }
  out.set_count(kPatternKey, period);
}

const HfLayout kDecoderLayout = {"model.", "layers.", kDecoderModules};

}  // namespace keel::models
