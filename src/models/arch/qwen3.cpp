#include "models/arch/qwen.h"

// Qwen2 with a norm on each head of Q and K.

namespace keel::models {
namespace {

constexpr std::string_view kQwen3ModelTypes[] = {"qwen3"};
constexpr HfDefault kQwen3Defaults[] = {{"max_position_embeddings", 32768},
                                        {"sliding_window", 4096},
                                        {"max_window_layers", 28},
                                        {"head_dim", 128}};
constexpr HfLayout kQwen3Layout = {"model.", "layers.", {}, &kDecoderLayout, kQwen3Defaults};

void import_qwen3_config(Settings& config, ImportedConfig& out) {
  import_qwen2_config(config, out);
  out.has_attention_biases = config.flag("attention_bias", false);
}

}  // namespace

Value qwen3_forward(ModelBuilder& b) {
  auto [x, table] = embed_tokens(b);
  while (const LayerSpec* layer = b.next_layer(x)) {
    const AttentionSpec& attention = *layer->find<AttentionSpec>();
    const Qkv heads = norm_heads(b, project_qkv(b, attention, rms_norm(b, x, "attn_norm")));
    x = add_mixer(b, x, attend(b, attention, heads), "attn_output");
    x = add_ffn(b, x, gated_ffn(b, *layer, rms_norm(b, x, "ffn_norm"), Activation::kSilu));
  }
  return logits(b, rms_norm(b, x, "output_norm"), table);
}

const Architecture kQwen3 = {"qwen3",          configure_qwen2, qwen3_forward,
                             kQwen3ModelTypes, &kQwen3Layout,   import_qwen3_config};

}  // namespace keel::models
