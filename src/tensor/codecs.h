#pragma once

#include <cstddef>
#include <span>

#include "keel/tensor/dequantize.h"
#include "keel/tensor/dtype.h"

// Plain conversions between canonical bytes and floats. They define what each type means, and the kernels
// are tested against them. Counts must be whole blocks, and bytes may have any alignment.

namespace keel {

/// Whether the type's codec has an encoder.
bool can_quantize(DType dtype);

/// Encodes the values. Requires `can_quantize(dtype)`. A block that holds a NaN or an infinity gets
/// a scale that is not finite, so that the damage stays visible. `importance` is null, or says for each value
/// how much its squared error counts.
void quantize(DType dtype, std::span<const float> values, std::byte* destination,
              const float* importance = nullptr);

/// Reverses the byte order of every multi-byte field, in place.
void swap_byte_order(DType dtype, std::span<std::byte> blocks);

}  // namespace keel
