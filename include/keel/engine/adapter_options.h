#pragma once

#include <string>

namespace keel {

/// A LoRA adapter, which is applied while the model runs.
struct AdapterOptions {
  std::string path;  ///< A GGUF adapter or a PEFT folder.
  float scale = 1;   ///< It applies unless a request has `adapter_scales`.
};

}  // namespace keel
