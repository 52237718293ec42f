#pragma once

#include <map>
#include <string>

#include "keel/base/status.h"

namespace keel::server {

/// The path of each model in a folder, by its name. A model is a GGUF file, which is named without its
/// ending, a Hugging Face folder, or a folder of GGUF files.
Result<std::map<std::string, std::string>> list_models_in(const std::string& folder);

/// It changes when a model's path, or a file in its folder, comes to mean another file, as after a rename.
std::string identify_files(const std::string& path);

}  // namespace keel::server
