#include "models/layers/decoder.h"

#include <algorithm>

#include "base/errors.h"
#include "models/layers/rope.h"
#include "models/layers/transformer.h"

namespace keel::models {
namespace {

constexpr std::string_view kWindowKey = "attention.sliding_window";
constexpr std::string_view kPatternKey = "attention.sliding_window_pattern";
constexpr std::int64_t kLongestPattern = 1 << 16;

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

std::vector<bool> periodic_pattern(std::int64_t period) {
  std::vector<bool> pattern(static_cast<std::size_t>(std::max<std::int64_t>(period, 1)), true);
  if (period > 0) pattern.back() = false;
  return pattern;
}

SlidingWindow read_window(Settings& keys, const Hyperparameters& model, std::int64_t period) {
  if (keys.nonzero(kWindowKey, 0) == 0) return {};
  SlidingWindow window{keys.count(kWindowKey), keys.flags(kPatternKey)};
  if (!window.pattern.empty()) {
    keys.require(std::ssize(window.pattern) == model.layers, kPatternKey,
                 "must have an entry for each layer");
    return window;
  }
  if (keys.has(kPatternKey)) period = keys.count_or(kPatternKey, 0);
  keys.require(period <= kLongestPattern, kPatternKey, fmt::format("must be at most {}", kLongestPattern));
  window.pattern = periodic_pattern(std::min(period, kLongestPattern));
  return window;
}

}  // namespace

void configure_decoder(Settings& keys, Hyperparameters& model, const RopeDefaults& rope,
                       std::int64_t window_period) {
  model.norm_epsilon = keys.positive("attention.layer_norm_rms_epsilon");
  model.attention_scale = keys.nonzero("attention.scale", model.attention_scale);
  model.rope = read_rope(keys, model, rope);
  model.window = read_window(keys, model, window_period);
}

void configure_experts(Settings& keys, Hyperparameters& model, std::int64_t default_width) {
  model.experts = {keys.count("expert_count"), keys.count("expert_used_count"),
                   keys.count("expert_feed_forward_length", default_width),
                   keys.flag("expert_weights_norm", true)};
  keys.require(model.experts.used <= model.experts.count, "expert_used_count",
               fmt::format("must be at most the {} experts", model.experts.count));
}

Value decoder_forward(Transformer& net) {
  Value x = net.embed_tokens();
  while (net.next_layer()) {
    x = net.add_attention(x, net.rotate(net.project_qkv(net.rms_norm(x, "attn_norm"))));
    x = net.add_gated_ffn(x, net.rms_norm(x, "ffn_norm"), Activation::kSilu);
  }
  return net.logits(net.rms_norm(x, "output_norm"));
}

void import_decoder_config(Settings& config, ImportedConfig& out) {
  const std::int64_t hidden_size = config.count("hidden_size");
  const std::int64_t heads = config.count("num_attention_heads");
  const std::int64_t head_size = config.count("head_dim", hidden_size / heads);
  const std::int64_t context_length = config.count("max_position_embeddings", 2048);
  out.set_count("block_count", config.count("num_hidden_layers"));
  out.set_count("context_length", context_length);
  out.set_count("embedding_length", hidden_size);
  out.set_count("feed_forward_length", config.count("intermediate_size"));
  out.set_count("attention.head_count", heads);
  out.set_count("attention.head_count_kv", config.count("num_key_value_heads", heads));
  out.set_count("attention.key_length", head_size);
  out.set_count("attention.value_length", head_size);
  out.set("attention.layer_norm_rms_epsilon", config.positive("rms_norm_eps", 1e-6));
  out.tied = config.flag("tie_word_embeddings", false);
  import_rope(config, head_size, context_length, out);
}

void require_silu(Settings& config) {
  const std::string_view activation = config.text("hidden_act", "silu");
  config.refuse(activation != "silu" && activation != "swish", "hidden_act",
                "that activation for this architecture");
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
  const std::int64_t layers = config.count("num_hidden_layers");
  config.require(layers <= kLongestPattern, "num_hidden_layers",
                 fmt::format("must be at most {}", kLongestPattern));
  if (!config.status().ok()) return;

  std::vector<std::uint8_t> windowed(static_cast<std::size_t>(layers));
  for (std::int64_t layer = 0; layer < layers; ++layer) windowed[layer] = is_windowed(layer) ? 1 : 0;
  if (std::ranges::count(windowed, 1) == 0) return;
  out.set_count(kWindowKey, config.count("sliding_window"));

  // Older readers know only a period.
  const auto first_global = std::ranges::find(windowed, 0);
  const std::int64_t period = first_global == windowed.end() ? 0 : first_global - windowed.begin() + 1;
  const SlidingWindow regular{1, periodic_pattern(period)};
  for (std::int64_t layer = 0; layer < layers; ++layer) {
    if (regular.covers(layer) == (windowed[layer] == 1)) continue;
    return out.set(kPatternKey, {formats::ValueType::kBool, true, std::as_bytes(std::span(windowed))});
  }
  out.set_count(kPatternKey, period);
}

const HfLayout kDecoderLayout = {"model.", "layers.", kDecoderModules};

}  // namespace keel::models
