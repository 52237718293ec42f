#pragma once

#include <cstdint>

// The values that the codes of a non-linear type stand for. The codecs and the CPU kernels share them.

namespace keel {

/// The codebook of IQ4_NL and IQ4_XS.
inline constexpr std::int8_t kIq4Values[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                               1,    13,   25,  38,  53,  69,  89,  113};

/// The E2M1 floats of MXFP4 and NVFP4, doubled to make them integers.
inline constexpr std::int8_t kMxfp4Values[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

// The magnitudes of the types with grids.
inline constexpr std::int8_t kIq2Levels[16] = {8, 25, 43};
inline constexpr std::int8_t kIq3XxsLevels[16] = {4, 12, 20, 28, 36, 44, 52, 62};
inline constexpr std::int8_t kIq3SLevels[16] = {1, 3, 5, 7, 9, 11, 13, 15};

// A grid is a codebook of vectors. Each *point* of a grid is 8 codes of 2 bits, or for IQ3 4 codes of 4 bits.
// Its low byte holds the even codes and its high byte the odd ones, lowest bits first. A code of IQ1 stands
// for -1, 0 or 1, and any other is an index into the type's levels. The GPU kernels include the same files.

alignas(64) inline constexpr std::uint16_t kIq1Grid[2048] = {
#include "tensor/grids/iq1.inc"
};
alignas(64) inline constexpr std::uint16_t kIq2XxsGrid[256] = {
#include "tensor/grids/iq2_xxs.inc"
};
alignas(64) inline constexpr std::uint16_t kIq2XsGrid[512] = {
#include "tensor/grids/iq2_xs.inc"
};
alignas(64) inline constexpr std::uint16_t kIq2SGrid[1024] = {
#include "tensor/grids/iq2_s.inc"
};
alignas(64) inline constexpr std::uint16_t kIq3XxsGrid[256] = {
#include "tensor/grids/iq3_xxs.inc"
};
alignas(64) inline constexpr std::uint16_t kIq3SGrid[512] = {
#include "tensor/grids/iq3_s.inc"
};

}  // namespace keel
