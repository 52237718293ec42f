#pragma once

#include "models/architecture.h"
#include "models/builder.h"

namespace keel::models {

/// Each is [tokens, experts used].
struct Routing {
  Value experts;
  Value weights;
};

/// Chooses each token's experts with the router `ffn_gate_inp`. Sigmoid scores may have a bias, which affects
/// the choice but not the weights.
Routing route(ModelBuilder& b, const ExpertsSpec& spec, Value x);

/// Reads all the keys of DeepSeek's kind of routing, and gives the experts to the layers after the leading
/// dense ones. Where the file does not say, the scoring and the normalization are those of `usual`.
void configure_routing(Settings& keys, ModelSpec& model, ExpertsSpec usual);

/// Writes those keys for sigmoid scores, except the leading dense layers. It reads the config's usual names.
void import_routing(Settings& config, ImportedConfig& out);
/// The same for the models that have no groups, shared experts or scale.
void import_sigmoid_scoring(Settings& config, std::string_view bias_key, bool has_bias, ImportedConfig& out);

}  // namespace keel::models
