#pragma once

#include "models/adapter.h"

namespace keel::models {

/// Opens a LoRA adapter as PEFT saves it. The model may come from a folder or from a GGUF file.
Result<Adapter> open_peft_folder(const std::string& path, const ModelSpec& model);

}  // namespace keel::models
