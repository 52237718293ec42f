#pragma once

#include "models/layers/decoder.h"

// What the architectures with Llama's order of rows in Q and K take from it.

namespace keel::models {

void configure_llama(Settings& keys, ModelSpec& model);
/// Everything but the biases.
void import_llama_sizes(Settings& config, ImportedConfig& out);
void import_llama_config(Settings& config, ImportedConfig& out);
extern const HfLayout kLlamaLayout;

}  // namespace keel::models
