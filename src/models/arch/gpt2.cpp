#include "models/architecture.h"
#include "models/layers/attention.h"
#include "models/layers/feed_forward.h"
#include "models/layers/norms.h"
#include "models/layers/residual.h"

namespace keel::models {
namespace {

constexpr std::string_view kGpt2ModelTypes[] = {"gpt2"};

constexpr HfModule kGpt2Modules[] = {
    {"wte", "token_embd"},
    {"wpe", "position_embd"},
    {"ln_f", "output_norm"},
    {"lm_head", "output"},
    {"ln_1", "attn_norm"},
    {"attn.c_attn", "attn_qkv", HfModule::Change::kTranspose},
    {"attn.c_proj", "attn_output", HfModule::Change::kTranspose},
    {"ln_2", "ffn_norm"},
    {"mlp.c_fc", "ffn_up", HfModule::Change::kTranspose},
    {"mlp.c_proj", "ffn_down", HfModule::Change::kTranspose},
};
constexpr HfLayout kGpt2Layout = {"transformer.", "h.", kGpt2Modules};

void configure_gpt2(Settings& keys, ModelSpec& model) {
  model.norm_epsilon = keys.positive("attention.layer_norm_epsilon");
  model.context_is_hard_limit = true;
  model.requires_biases = true;
}

Value gpt2_forward(ModelBuilder& b) {
  const auto gelu = [&](Value up) { return b.graph().activate(up, Activation::kGelu); };
  auto [x, table] = embed_tokens(b);
  x = add_learned_positions(b, x);
  while (const LayerSpec* layer = b.next_layer(x)) {
    const AttentionSpec& attention = *layer->find<AttentionSpec>();
    const Qkv heads = project_qkv(b, attention, layer_norm(b, x, "attn_norm"));
    x = add_mixer(b, x, attend(b, attention, heads), "attn_output");
    x = add_ffn(b, x, plain_ffn(b, *layer->find<DenseSpec>(), layer_norm(b, x, "ffn_norm"), gelu));
  }
  return logits(b, layer_norm(b, x, "output_norm"), table);
}

void import_gpt2_config(Settings& config, ImportedConfig& out) {
  // transformers takes the usual names too, and prefers them.
  const auto either = [&](std::string_view usual, std::string_view own) {
    return config.has(usual) ? usual : own;
  };
  const std::int64_t hidden_size = config.count(either("hidden_size", "n_embd"));
  out.set_count("block_count", config.count(either("num_hidden_layers", "n_layer")));
  out.set_count("context_length", config.count(either("max_position_embeddings", "n_positions"), 1024));
  out.set_count("embedding_length", hidden_size);
  out.set_count("feed_forward_length", config.count("n_inner", 4 * hidden_size));
  out.set_count("attention.head_count", config.count(either("num_attention_heads", "n_head")));
  out.set("attention.layer_norm_epsilon", config.positive("layer_norm_epsilon", 1e-5));
  out.tied = config.flag("tie_word_embeddings", true);
  out.has_attention_biases = out.has_ffn_biases = true;

  const std::string_view activation = config.text("activation_function", "gelu_new");
  config.refuse(activation != "gelu_new" && activation != "gelu_pytorch_tanh" && activation != "gelu_fast",
                "activation_function", "that activation for this architecture");
  config.refuse(!config.flag("scale_attn_weights", true), "scale_attn_weights", "unscaled attention");
  config.refuse(config.flag("scale_attn_by_inverse_layer_idx", false), "scale_attn_by_inverse_layer_idx",
                "an attention scale per layer");
  config.refuse(config.flag("add_cross_attention", false), "add_cross_attention", "cross-attention");
}

}  // namespace

const Architecture kGpt2 = {"gpt2",          configure_gpt2, gpt2_forward,
                            kGpt2ModelTypes, &kGpt2Layout,   import_gpt2_config};

}  // namespace keel::models
