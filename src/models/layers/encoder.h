#pragma once

#include "models/embedding.h"
#include "models/layers/decoder.h"

// What BERT and its descendants share.

namespace keel::models {

/// Makes this a model that embeds, with layer norms and attention in both directions.
void configure_encoder(Settings& keys, ModelSpec& model, Nonlinearity activation);
/// Gives the layers that have a window one that reaches half of the file's size to each side.
void centre_windows(ModelSpec& model);

/// The model's activation, alone or as the gate of `up`.
Value activate_in_encoder(ModelBuilder& b, Value x, Value up = {});
/// The forward pass of BERT, whose norms follow the sums. Without RoPE, it has learned positions.
Value post_norm_forward(ModelBuilder& b, bool is_gated);

/// The fields of a config.json, and the defaults of the last two.
struct EncoderKeys {
  std::string_view layers = "num_hidden_layers";
  std::string_view hidden_size = "hidden_size";
  std::string_view ffn_size = "intermediate_size";
  std::string_view heads = "num_attention_heads";
  std::string_view epsilon = "layer_norm_eps";
  std::string_view activation = "hidden_act";
  double default_epsilon = 1e-12;
  std::string_view default_activation = "gelu";
};
void import_encoder_config(Settings& config, const EncoderKeys& keys, ImportedConfig& out);

}  // namespace keel::models
