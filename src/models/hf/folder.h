#pragma once

#include <string>

#include "formats/model_file.h"

namespace keel::models {

/// Presents a folder that transformers saved as the GGUF file that it would convert to.
Result<formats::ModelFile> open_hf_folder(const std::string& path);

}  // namespace keel::models
