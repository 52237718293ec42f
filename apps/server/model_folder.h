#pragma once

#include <map>
#include <string>

#include "keel/base/status.h"

namespace keel::server {

/// The path of each model in a folder, by its name. A model is a GGUF file, which is named without its
/// ending, a Hugging Face folder, or a folder of GGUF files.
Result<std::map<std::string, std::string>> list_models_in(const std::string& folder);

}  // namespace keel::server
