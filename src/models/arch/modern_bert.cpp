#include "models/layers/encoder.h"

// An encoder with its norms in front of the branches, RoPE, a gated feed-forward network, and a sliding
// window in two layers of three.

namespace keel::models {
namespace {

constexpr std::string_view kModernBertModelTypes[] = {"modernbert"};

constexpr HfModule kModernBertModules[] = {
    {"embeddings.tok_embeddings", "token_embd"},
    {"embeddings.norm", "token_embd_norm"},
    {"final_norm", "output_norm"},
    {"attn_norm", "attn_norm"},
    {"attn.Wqkv", "attn_qkv"},
    {"attn.Wo", "attn_output"},
    {"mlp_norm", "ffn_norm"},
    {"mlp.Wi", "ffn_up"},
    {"mlp.Wo", "ffn_down"},
    {"head.dense", "cls"},
    {"head.norm", "cls.norm"},
    {"classifier", "cls.output"},
};
constexpr HfDefault kModernBertDefaults[] = {{"max_position_embeddings", 8192}, {"local_rope_theta", 1e4}};
constexpr HfLayout kModernBertLayout = {"model.", "layers.", kModernBertModules, nullptr,
                                        kModernBertDefaults};

constexpr double kModernBertRopeBase = 160000;

void configure_modern_bert(Settings& keys, ModelSpec& model) {
  constexpr std::string_view kPattern = "attention.sliding_window_pattern";
  configure_encoder(keys, model, Nonlinearity::kGeluErf);
  model.embedding->classifier_activation = Nonlinearity::kGeluErf;
  model.embedding->classifier_pooling = Pooling::kMean;
  const std::int64_t head_size = model.first<AttentionSpec>()->head_size;
  model.ropes = {read_rope(keys, head_size, model.context_length, {})};
  model.ropes.push_back(read_plain_rope(keys, "rope.freq_base_swa", std::ssize(model.ropes[0].frequencies)));
  const std::int64_t window = keys.count_or("attention.sliding_window", 0);
  const std::vector<bool> pattern = keys.flags(kPattern);
  const std::size_t period = pattern.empty() && keys.has(kPattern) ? keys.count_or(kPattern, 0) : 3;
  keys.require(pattern.empty() || pattern.size() == model.layers.size(), kPattern,
               "must have an entry for each layer");
  model.for_each_attention([&](AttentionSpec& attention, std::size_t layer) {
    const bool is_windowed = layer < pattern.size() ? pattern[layer] : period == 0 || layer % period != 0;
    attention.window = is_windowed ? window : 0;
    attention.rope = attention.window > 0 ? 1 : 0;
  });
  centre_windows(model);
  for (LayerSpec& layer : model.layers) std::get<DenseSpec>(layer.ffn).has_fused_gate = true;
}

Value modern_bert_forward(ModelBuilder& b) {
  const auto gated = [&](GraphBuilder& /*graph*/, Value gate, Value up) {
    return activate_in_encoder(b, gate, up);
  };
  Value x = layer_norm(b, embed_tokens(b).x, "token_embd_norm");
  while (const LayerSpec* layer = b.next_layer(x)) {
    const AttentionSpec& attention = *layer->find<AttentionSpec>();
    const Value normed =
        b.layer_number() == 0 && !b.has("attn_norm.weight") ? x : layer_norm(b, x, "attn_norm");
    x = add_mixer(b, x, attend(b, attention, project_qkv(b, attention, normed)), "attn_output");
    x = add_ffn(b, x, dense_ffn(b, *layer->find<DenseSpec>(), layer_norm(b, x, "ffn_norm"), gated));
  }
  return layer_norm(b, x, "output_norm");
}

void import_modern_bert_config(Settings& config, ImportedConfig& out) {
  import_encoder_config(
      config, {.epsilon = "norm_eps", .activation = "hidden_activation", .default_epsilon = 1e-5}, out);
  const std::int64_t period = config.count("global_attn_every_n_layers", 3);
  out.set_count("attention.sliding_window", config.count("local_attention", 128));
  out.set_flags("attention.sliding_window_pattern", count_layers(config),
                by_layer_types(config, [=](std::int64_t layer) { return layer % period != 0; }));
  const float base =
      config.positive(config.either("rope_parameters.rope_theta", "global_rope_theta"), kModernBertRopeBase);
  out.set("rope.freq_base", base);
  out.set("rope.freq_base_swa",
          config.positive(config.either("rope_local_base_freq", "local_rope_theta"), base));
  const std::string_view type_key = config.either("rope_parameters.rope_type", "rope_parameters.type");
  config.refuse(config.text(type_key, "default") != "default", type_key,
                "RoPE scaling for this architecture");
  const std::string_view pooling = config.text("classifier_pooling", "cls");
  config.require(pooling == "cls" || pooling == "mean", "classifier_pooling", "must be cls or mean");
  out.set_count("classifier.pooling_type",
                static_cast<int>(pooling == "cls" ? Pooling::kCls : Pooling::kMean));
  // llama.cpp has other names for the activations, and this one as its default.
  const std::string_view activation = config.text("classifier_activation", "gelu");
  if (activation != "gelu") out.set("classifier.activation", activation);
}

}  // namespace

const Architecture kModernBert = {"modern-bert",
                                  configure_modern_bert,
                                  modern_bert_forward,
                                  kModernBertModelTypes,
                                  &kModernBertLayout,
                                  import_modern_bert_config,
                                  false,
                                  true};

}  // namespace keel::models
