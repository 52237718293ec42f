#pragma once

#include <string>

#include "formats/safetensors/safetensors.h"
#include "models/hf/config.h"

namespace keel::models {

/// Adds what a folder's modules.json calls for, if it has one: pooling, Dense modules and normalizing. The
/// weights gain the tensors of the Dense modules. Those of a model that embeds lose the heads that it does
/// not use.
Status import_sentence_modules(const std::string& folder, HfConfig& config, formats::Safetensors& weights);

/// Fails if sentence-transformers would put a text into lower case, and the imported tokenizer would not.
Status check_sentence_case(const std::string& folder, const formats::Metadata& metadata);

}  // namespace keel::models
