#pragma once

#include <string>

#include "formats/model_file.h"

namespace keel::models {

/// Presents a folder that transformers saved as the GGUF file that it would convert to.
Result<formats::ModelFile> open_hf_folder(const std::string& path);

/// Fails if Keel would refuse the folder's tokenizer or its settings for generating. It needs no weights.
Status check_hf_text_settings(const std::string& path);

}  // namespace keel::models
