#include "models/layers/encoder.h"

// BERT with RoPE and a gated feed-forward network.

namespace keel::models {
namespace {

constexpr std::string_view kNomicBertModelTypes[] = {"nomic_bert"};

constexpr HfModule kNomicBertModules[] = {
    {"embeddings.word_embeddings", "token_embd"},
    {"embeddings.token_type_embeddings", "token_types", HfModule::Change::kWiden},
    {"emb_ln", "token_embd_norm"},
    {"attn.Wqkv", "attn_qkv"},
    {"attn.out_proj", "attn_output"},
    {"norm1", "attn_output_norm"},
    {"mlp.fc11", "ffn_up"},
    {"mlp.fc12", "ffn_gate"},
    {"mlp.fc2", "ffn_down"},
    {"norm2", "layer_output_norm"},
    {"pooler.dense", "cls"},
    {"classifier", "cls.output"},
};
constexpr HfDefault kNomicBertDefaults[] = {{"type_vocab_size", 2}, {"rope_theta", 1e3}};
constexpr HfLayout kNomicBertLayout = {"nomic_bert.", "encoder.layers.", kNomicBertModules, nullptr,
                                       kNomicBertDefaults};

/// Published configs also have the fields of the makers' own code.
constexpr InertKey kNomicBertVariants[] = {
    {"activation_function", "swiglu", "that activation"},
    {"causal", "0", "this architecture as a decoder"},
    {"prenorm", "0", "norms in front of its branches"},
    {"use_rms_norm", "0", "RMS norms for this architecture"},
    {"parallel_block", "0", "parallel residuals"},
    {"moe_every_n_layers", "0", "experts for this architecture"},
    {"qkv_proj_bias", "0", "biases for this architecture"},
    {"mlp_fc1_bias", "0", "biases for this architecture"},
    {"mlp_fc2_bias", "0", "biases for this architecture"},
    {"rotary_emb_fraction", "1", "partial rotation for this architecture"},
    {"rotary_emb_interleaved", "0", "that pairing for RoPE"},
    {"rotary_emb_scale_base", "0", "that RoPE scaling"},
};

void configure_nomic_bert(Settings& keys, ModelSpec& model) {
  configure_encoder(keys, model, Nonlinearity::kSilu);
  model.ropes = {read_rope(keys, model.first<AttentionSpec>()->head_size, model.context_length, {})};
  model.for_each_attention([](AttentionSpec& attention, std::size_t /*layer*/) { attention.rope = 0; });
}

Value nomic_bert_forward(ModelBuilder& b) { return post_norm_forward(b, true); }

void import_nomic_bert_config(Settings& config, ImportedConfig& out) {
  const auto either = [&](std::string_view usual, std::string_view own) { return config.either(usual, own); };
  const EncoderKeys keys = {.layers = either("num_hidden_layers", "n_layer"),
                            .hidden_size = either("hidden_size", "n_embd"),
                            .ffn_size = either("intermediate_size", "n_inner"),
                            .heads = either("num_attention_heads", "n_head"),
                            .epsilon = either("layer_norm_eps", "layer_norm_epsilon"),
                            .default_activation = "silu"};
  import_encoder_config(config, keys, out);
  const std::int64_t head_size = config.count(keys.hidden_size) / config.count(keys.heads);
  config.refuse(config.count("head_dim", head_size) != head_size, "head_dim",
                "heads of that size for this architecture");
  import_rope(config, head_size, context_length_of(config), out);
  if (config.has("rotary_emb_base") && !config.has("rope_parameters.rope_theta"))
    out.set("rope.freq_base", config.positive("rotary_emb_base"));
  // The makers' RoPE scaling begins only beyond the trained positions.
  if (config.has("max_trained_positions"))
    out.set_count("context_length", config.count("max_trained_positions"));
  config.refuse_unless_inert(kNomicBertVariants);
}

}  // namespace

const Architecture kNomicBert = {"nomic-bert",
                                 configure_nomic_bert,
                                 nomic_bert_forward,
                                 kNomicBertModelTypes,
                                 &kNomicBertLayout,
                                 import_nomic_bert_config,
                                 false,
                                 true};

}  // namespace keel::models
