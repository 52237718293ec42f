#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "keel/tensor/dequantize.h"
#include "keel/tensor/dtype.h"

// Plain conversions between canonical bytes and floats. They define what each type means; the
// kernels are tested against them. Counts are whole blocks, and bytes may have any alignment.

namespace keel {

/// The 16 values that IQ4_NL and IQ4_XS codes stand for, and those of MXFP4 (doubled).
inline constexpr std::int8_t kIq4Values[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                               1,    13,   25,  38,  53,  69,  89,  113};
inline constexpr std::int8_t kMxfp4Values[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

/// Whether `quantize` writes this type: F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K and Q6_K.
bool can_quantize(DType dtype);

/// Encodes the values. Requires `can_quantize(dtype)`. A block that holds a NaN or an infinity gets
/// a scale that is not finite, so that the damage stays visible.
void quantize(DType dtype, std::span<const float> values, std::byte* destination);

/// Reverses the byte order of every multi-byte field, in place.
void swap_byte_order(DType dtype, std::span<std::byte> blocks);

}  // namespace keel
