#pragma once

#include <cstdint>
#include <string>
#include <variant>

namespace keel {

/// Sets one of a model's GGUF keys in place of what its file says, such as `tokenizer.ggml.pre`. The file
/// does not change. For a Hugging Face folder, the keys are those of the GGUF file that it would convert to.
struct MetadataOverride {
  std::string key;
  std::variant<std::monostate, std::int64_t, double, bool, std::string>
      value;  ///< If empty, the key is dropped.
};

}  // namespace keel
