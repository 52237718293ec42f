#pragma once

#include "models/layers/decoder.h"

namespace keel::models {

extern const HfLayout kGemma4Layout;
void import_gemma4_config(Settings& config, ImportedConfig& out);

}  // namespace keel::models
