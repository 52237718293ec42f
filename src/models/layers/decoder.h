#pragma once

#include <functional>

#include "models/architecture.h"
#include "models/layers/attention.h"
#include "models/layers/feed_forward.h"
#include "models/layers/norms.h"
#include "models/layers/residual.h"
#include "models/layers/rope.h"

// What Llama and its descendants share: RMS norms, RoPE, a gated feed-forward network or experts, and perhaps
// a sliding window.

namespace keel::models {

/// Unless the file says otherwise, the last of every `window_period` layers has no window; with 0, all have.
void configure_decoder(Settings& keys, ModelSpec& model, const RopeDefaults& rope,
                       std::int64_t window_period = 0);
/// Gives every layer experts. Unless the file says otherwise, they have the size of the dense block over
/// `divisor`.
void configure_experts(Settings& keys, ModelSpec& model, std::int64_t divisor = 1);

/// Takes RoPE from every layer.
void remove_rope(ModelSpec& model);

Value decoder_forward(ModelBuilder& b);

inline std::int64_t count_layers(Settings& config) {
  return config.count_up_to("num_hidden_layers", kMaxLayers);
}
inline std::int64_t count_kv_heads(Settings& config) {
  return config.count("num_key_value_heads", config.count("num_attention_heads"));
}
inline std::int64_t context_length_of(Settings& config) {
  return config.count("max_position_embeddings", 2048);
}

/// The sizes, except that of a dense feed-forward block. Returns the size of a head.
std::int64_t import_sizes(Settings& config, ImportedConfig& out, std::optional<std::int64_t> layers = {});
/// Those, and RoPE.
void import_attention_config(Settings& config, ImportedConfig& out);
/// The same with that size.
void import_decoder_config(Settings& config, ImportedConfig& out);
void require_silu(Settings& config, std::string_view key = "hidden_act");
void import_experts(Settings& config, std::string_view count_key, ImportedConfig& out);

/// Says whether a layer has the sliding window.
using LayerTest = std::function<bool(std::int64_t layer)>;
inline bool every_layer(std::int64_t /*layer*/) { return true; }
/// Follows the config's `layer_types`, or `otherwise` if it has none.
LayerTest by_layer_types(Settings& config, LayerTest otherwise);
void import_window(Settings& config, const LayerTest& is_windowed, ImportedConfig& out);

/// With the rows of Q and K as transformers has them.
extern const HfLayout kDecoderLayout;

}  // namespace keel::models
