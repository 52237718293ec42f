#pragma once

#include <cstddef>
#include <span>

#include "keel/tensor/dtype.h"

namespace keel {

/// Decodes `values.size()` values of any type, which must be whole blocks, from canonical bytes of any
/// alignment. Plain code that defines what each type means.
void dequantize(DType dtype, const std::byte* source, std::span<float> values) noexcept;

}  // namespace keel
