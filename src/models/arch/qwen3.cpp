#include "models/arch/qwen.h"
#include "models/layers/transformer.h"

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

Value qwen3_forward(Transformer& net) {
  Value x = net.embed_tokens();
  while (net.next_layer()) {
    x = net.add_attention(x, net.rotate(net.norm_heads(net.project_qkv(net.rms_norm(x, "attn_norm")))));
    x = net.add_gated_ffn(x, net.rms_norm(x, "ffn_norm"), Activation::kSilu);
  }
  return net.logits(net.rms_norm(x, "output_norm"));
}

const Architecture kQwen3 = {"qwen3",          configure_qwen2, qwen3_forward,
                             kQwen3ModelTypes, &kQwen3Layout,   import_qwen3_config};

}  // namespace keel::models
