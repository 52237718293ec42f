#pragma once

#include <string_view>
#include <vector>

#include "formats/model_file.h"
#include "models/hf/config.h"

namespace keel::models {

/// Whether a saved tensor is a cache of constants, such as a causal mask, or serves only to read images or
/// sound.
bool is_hf_buffer(std::string_view name);

/// Whether the layout knows a saved tensor.
bool is_hf_module(std::string_view name, const HfLayout& layout);

/// Gives saved tensors GGUF's names and order of rows. Unlike `import_hf_tensors`, it takes any part of a
/// model.
Result<std::vector<formats::TensorInfo>> translate_hf_tensors(std::vector<formats::TensorInfo> saved,
                                                              const HfLayout& layout, const ModelSpec& model);

/// The tensors under GGUF's names and conventions, layer by layer. One that the architecture does not
/// know keeps its name, and one that is a setting goes into the metadata. Reads no weights, except to see
/// whether a tied head is saved twice.
Result<std::vector<formats::TensorInfo>> import_hf_tensors(std::vector<formats::TensorInfo> saved,
                                                           HfConfig& config);

}  // namespace keel::models
