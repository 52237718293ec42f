#pragma once

#include <string_view>

#include "base/json.h"
#include "models/architecture.h"

namespace keel::models {

struct HfConfig {
  ImportedConfig imported;
  Description description;
  const HfLayout* layout;
};

/// Translates and checks a config.json.
///
/// An architecture sees it as flat Settings. The members of `rope_scaling` or `rope_parameters` are
/// `rope_parameters.NAME`. A null is absent, and sets the flag `NAME.is_null`. Of a model that also
/// takes images, only `text_config` is read.
Result<HfConfig> import_hf_config(const Json& config);

}  // namespace keel::models
