#pragma once

#include "models/layers/decoder.h"

// What each Qwen takes from the one before.

namespace keel::models {

void configure_qwen2(Settings& keys, Hyperparameters& model);
void import_qwen2_config(Settings& config, ImportedConfig& out);
Value qwen3_forward(Transformer& net);

}  // namespace keel::models
