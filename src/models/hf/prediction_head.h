#pragma once

#include <vector>

#include "models/hf/config.h"

namespace keel::models {

/// A folder has its MTP head in the tensors `mtp.*`, or as a layer after the last. This gives it the form
/// that it has in GGUF: such a layer, which the metadata counts. It drops `mtp.*` if the architecture runs no
/// head.
void import_hf_prediction_head(std::vector<formats::TensorInfo>& saved, HfConfig& config);

}  // namespace keel::models
