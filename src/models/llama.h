#pragma once

#include "models/architecture.h"

// What the architectures that descend from Llama take from it.

namespace keel::models {

void configure_llama(Settings& keys, Hyperparameters& model);
Value llama_forward(Transformer& net);
void import_llama_config(Settings& config, ImportedConfig& out);
extern const HfLayout kLlamaLayout;

}  // namespace keel::models
