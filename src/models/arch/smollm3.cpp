#include "models/arch/llama.h"

// Llama without RoPE in every fourth layer.

namespace keel::models {
namespace {

constexpr std::string_view kSmolLm3ModelTypes[] = {"smollm3"};
constexpr HfDefault kSmolLm3Defaults[] = {{"rope_theta", 2e6},
                                          {"num_key_value_heads", 4},
                                          {"max_position_embeddings", 32768},
                                          {"tie_word_embeddings", true}};
constexpr HfLayout kSmolLm3Layout = {"model.", "layers.", {}, &kLlamaLayout, kSmolLm3Defaults};

constexpr std::string_view kRopePatternKey = "attention.rope_pattern";
constexpr std::int64_t kUsualNopeInterval = 4;

void configure_smollm3(Settings& keys, ModelSpec& model) {
  configure_decoder(keys, model, {RopePairing::kAdjacent});
  const std::vector<std::int64_t> pattern = keys.counts(kRopePatternKey, model.layers.size(), 1);
  model.for_each_attention([&](AttentionSpec& attention, std::size_t layer) {
    if (keys.has(kRopePatternKey) ? pattern[layer] == 0 : (layer + 1) % kUsualNopeInterval == 0)
      attention.rope.reset();
  });
}

void import_smollm3_config(Settings& config, ImportedConfig& out) {
  import_decoder_config(config, out);
  require_silu(config);
  out.has_attention_biases = config.flag("attention_bias", false);
  out.has_ffn_biases = config.flag("mlp_bias", false);
  const std::int64_t layers = count_layers(config);
  const std::int64_t interval = config.count("no_rope_layer_interval", kUsualNopeInterval);
  // Despite its name, this list has a 1 for each layer that rotates.
  const std::vector<std::int64_t> listed = config.integers("no_rope_layers");
  config.require(listed.empty() || std::ssize(listed) >= layers, "no_rope_layers",
                 "must have an entry for each layer");
  const LayerTest rotates = [&](std::int64_t layer) {
    return layer < std::ssize(listed) ? listed[layer] != 0 : (layer + 1) % interval != 0;
  };
  out.set_flags(kRopePatternKey, layers, rotates);
  if (config.flag("use_sliding_window", false))
    import_window(config, by_layer_types(config, std::not_fn(rotates)), out);
}

}  // namespace

const Architecture kSmolLm3 = {"smollm3",          configure_smollm3, decoder_forward,
                               kSmolLm3ModelTypes, &kSmolLm3Layout,   import_smollm3_config};

}  // namespace keel::models
