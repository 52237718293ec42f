#include <cmath>

#include "models/layers/encoder.h"

// Norms on both sides of each branch, and five layers with a sliding window for each one without.
// EmbeddingGemma is the same with attention in both directions.

namespace keel::models {
namespace {

constexpr std::string_view kGemma3ModelTypes[] = {"gemma3_text", "gemma3"};

constexpr auto kAddOne = HfModule::Change::kAddOne;
constexpr HfModule kGemma3Modules[] = {
    {"norm", "output_norm", kAddOne},
    {"input_layernorm", "attn_norm", kAddOne},
    {"self_attn.q_norm", "attn_q_norm", kAddOne},
    {"self_attn.k_norm", "attn_k_norm", kAddOne},
    {"post_attention_layernorm", "post_attention_norm", kAddOne},
    {"pre_feedforward_layernorm", "ffn_norm", kAddOne},
    {"post_feedforward_layernorm", "post_ffw_norm", kAddOne},
};
constexpr HfDefault kGemma3Defaults[] = {{"vocab_size", 262208},
                                         {"hidden_size", 2304},
                                         {"intermediate_size", 9216},
                                         {"num_hidden_layers", 26},
                                         {"num_attention_heads", 8},
                                         {"num_key_value_heads", 4},
                                         {"head_dim", 256},
                                         {"max_position_embeddings", 131072},
                                         {"rope_theta", 1e6},
                                         {"sliding_window", 4096},
                                         {"tie_word_embeddings", true}};
constexpr HfLayout kGemma3Layout = {"model.", "layers.", kGemma3Modules, &kDecoderLayout, kGemma3Defaults};

/// ollama converts Gemma 3 for an engine of its own, which supplies the RoPE scaling and corrects other keys.
void refuse_ollama_gemma3(Settings& keys) {
  constexpr std::string_view kVariant =
      "ollama's variant of Gemma 3, whose files leave settings out and work only in ollama";
  keys.refuse(!keys.has("attention.layer_norm_rms_epsilon"), "attention.layer_norm_rms_epsilon", kVariant);
  for (const std::string_view key : {"rope.global.freq_base", "rope.local.freq_base"})
    keys.refuse(keys.has(key), key, kVariant);
}

void configure_gemma3(Settings& keys, ModelSpec& model) {
  refuse_ollama_gemma3(keys);
  // Published files do not state the scale, and only the model of 62 layers departs from the usual one.
  if (model.layers.size() == 62) {
    model.for_each_attention([&](AttentionSpec& attention, std::size_t /*layer*/) {
      attention.scale =
          std::sqrt(static_cast<float>(attention.heads) / static_cast<float>(model.hidden_size));
    });
  }
  configure_decoder(keys, model, {.base = 1e6}, 6);
  model.embedding_scale = std::sqrt(static_cast<float>(model.hidden_size));
  model.ropes.push_back(
      read_plain_rope(keys, "rope.freq_base_swa", std::ssize(model.ropes.front().frequencies)));
  model.for_each_attention(
      [](AttentionSpec& attention, std::size_t /*layer*/) { attention.rope = attention.window > 0 ? 1 : 0; });
}

void configure_gemma_embedding(Settings& keys, ModelSpec& model) {
  configure_gemma3(keys, model);
  centre_windows(model);
  model.embedding = {.pooling = Pooling::kMean};
}

Value gemma3_forward(ModelBuilder& b) {
  auto [x, table] = embed_tokens(b);
  while (const LayerSpec* layer = b.next_layer(x)) {
    const AttentionSpec& attention = *layer->find<AttentionSpec>();
    const Qkv heads = norm_heads(b, project_qkv(b, attention, rms_norm(b, x, "attn_norm")));
    x = add_mixer(b, x, attend(b, attention, heads), "attn_output", "post_attention_norm");
    x = add_ffn(b, x, gated_ffn(b, *layer, rms_norm(b, x, "ffn_norm"), Activation::kGelu), "post_ffw_norm");
  }
  return logits(b, rms_norm(b, x, "output_norm"), table);
}

void import_gemma3_config(Settings& config, ImportedConfig& out) {
  import_decoder_config(config, out);
  out.has_attention_biases = config.flag("attention_bias", false);
  const std::int64_t period = config.count("sliding_window_pattern", 6);
  import_window(config, by_layer_types(config, [=](std::int64_t layer) { return (layer + 1) % period != 0; }),
                out);
  out.set("rope.freq_base_swa", config.positive("rope_local_base_freq", 10000));
  out.set("attention.scale", 1 / std::sqrt(config.positive("query_pre_attn_scalar", 256)));
  if (const float cap = config.nonzero("final_logit_softcapping", 0); cap != 0)
    out.set("final_logit_softcapping", cap);
  config.refuse(config.text("hidden_activation", "gelu_pytorch_tanh") != "gelu_pytorch_tanh",
                "hidden_activation", "that activation for this architecture");
  config.refuse(config.nonzero("attn_logit_softcapping", 0) != 0, "attn_logit_softcapping",
                "capping of activations");
}

}  // namespace

const Architecture kGemma3 = {"gemma3",          configure_gemma3, gemma3_forward,
                              kGemma3ModelTypes, &kGemma3Layout,   import_gemma3_config};
const Architecture kGemmaEmbedding = {"gemma-embedding", configure_gemma_embedding, gemma3_forward, {},
                                      &kGemma3Layout,    import_gemma3_config};

}  // namespace keel::models
