#pragma once

#include <cstdint>

// The values that the codes of a non-linear type stand for. The codecs and the CPU kernels share them.

namespace keel {

/// The codebook of IQ4_NL and IQ4_XS.
inline constexpr std::int8_t kIq4Values[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                               1,    13,   25,  38,  53,  69,  89,  113};

/// The E2M1 floats of MXFP4, doubled to make them integers.
inline constexpr std::int8_t kMxfp4Values[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

}  // namespace keel
