#pragma once

#include <cstddef>
#include <span>

#include "keel/tensor/dtype.h"

namespace keel {

/// Decodes canonical bytes of any type into `values`, whose size must be a multiple of the type's block size.
/// `source` may have any alignment. This is the reference decoder: it defines what each type means, and is
/// not tuned for speed.
void dequantize(DType dtype, const std::byte* source, std::span<float> values) noexcept;

}  // namespace keel
