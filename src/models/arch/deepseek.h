#pragma once

#include "models/layers/decoder.h"

namespace keel::models {

/// DeepSeek's names for its experts and its MTP head, which GLM has too.
extern const HfLayout kDeepSeekExpertsLayout;

}  // namespace keel::models
