#include "models/arch/qwen.h"

// Llama with biases on Q, K and V, and RoPE on the halves of a head.

namespace keel::models {
namespace {

constexpr std::string_view kQwen2ModelTypes[] = {"qwen2"};
constexpr HfDefault kQwen2Defaults[] = {
    {"max_position_embeddings", 32768}, {"sliding_window", 4096}, {"max_window_layers", 28}};
constexpr HfLayout kQwen2Layout = {"model.", "layers.", {}, &kDecoderLayout, kQwen2Defaults};

}  // namespace

void configure_qwen2(Settings& keys, ModelSpec& model) {
  configure_decoder(keys, model, {RopePairing::kHalves});
}

void import_qwen2_config(Settings& config, ImportedConfig& out) {
  import_decoder_config(config, out);
  require_silu(config);
  out.has_attention_biases = true;
  if (!config.flag("use_sliding_window", false)) return;
  const float first = config.nonzero("max_window_layers", 0);
  import_window(
      config, by_layer_types(config, [=](std::int64_t layer) { return static_cast<float>(layer) >= first; }),
      out);
}

const Architecture kQwen2 = {"qwen2",          configure_qwen2, decoder_forward,
                             kQwen2ModelTypes, &kQwen2Layout,   import_qwen2_config};

}  // namespace keel::models
