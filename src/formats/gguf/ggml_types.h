#pragma once

#include <cstdint>
#include <optional>

#include "keel/tensor/dtype.h"

namespace keel::formats {

/// The name and block size of any tensor type that GGUF defines, whether or not Keel runs it.
std::optional<DTypeInfo> ggml_type(std::uint32_t id);

}  // namespace keel::formats
