#pragma once

#include <string_view>

#include "base/json.h"
#include "models/architecture.h"
#include "models/hf/quantization.h"

namespace keel::models {

struct HfConfig {
  ImportedConfig imported;
  Description description;
  const HfLayout* layout;
  HfQuantization quantization;
};

/// Translates and checks a config.json.
///
/// An architecture sees it as flat Settings, in which the members of `rope_scaling` or `rope_parameters` are
/// `rope_parameters.NAME`, and those of `per_layer_config` are `per_layer_config.LAYER.NAME`. Of a model that
/// also takes images, only `text_config` is read.
Result<HfConfig> import_hf_config(const Json& config);

}  // namespace keel::models
