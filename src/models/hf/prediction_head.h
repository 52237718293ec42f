#pragma once

#include <vector>

#include "models/hf/config.h"

namespace keel::models {

/// A folder has its MTP head in the tensors `mtp.*`, which its config does not describe. This renames them to
/// those of a layer after the last, and counts that layer in the metadata, as GGUF does. It drops them if the
/// architecture runs no head.
void import_hf_prediction_head(std::vector<formats::TensorInfo>& saved, HfConfig& config);

}  // namespace keel::models
