#pragma once

#include "models/arch/llama.h"

// What Granite 4 H takes from the earlier Granite models.

namespace keel::models {

void configure_granite(Settings& keys, ModelSpec& model);
void import_granite_config(Settings& config, ImportedConfig& out);
void import_granite_experts(Settings& config, ImportedConfig& out);
extern const HfLayout kGraniteMoeLayout;

}  // namespace keel::models
