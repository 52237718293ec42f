#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/model_file.h"

namespace keel::formats {

/// GGUF's id for I8. The parts of quantized weights that have the type U8 are listed with it.
inline constexpr std::uint32_t kByteType = 24;
/// Likewise for I64, which only shapes and the constants of a hash may have.
inline constexpr std::uint32_t kLongType = 27;

/// Tensors under their own names, and the files that hold them.
struct Safetensors {
  std::vector<MappedFile> files;
  std::vector<TensorInfo> tensors;
  Status damage;  ///< As in `ModelFile::Origin`.
};

/// Whether to leave a tensor out, whatever its type. All others must hold floats, or be parts of quantized
/// weights.
using TensorFilter = std::function<bool(std::string_view name)>;

/// Maps one .safetensors file, or all that a .safetensors.index.json lists.
Result<Safetensors> open_safetensors(const std::string& path, const TensorFilter& skip = {});

}  // namespace keel::formats
