#pragma once

#include "kernels/gpu/arguments.h"

// What the host and the CUDA kernels agree on, beyond what all GPU kernels do.

namespace keel::cuda {

using gpu::I32;
using gpu::U32;
using gpu::U64;
using gpu::View;

inline constexpr U32 kWarp = 32;
inline constexpr U32 kBlockThreads = 256;  ///< Of every kernel but these two:
inline constexpr U32 kMatVecThreads = 512;
inline constexpr U32 kTiledThreads = 128;

inline constexpr U32 kTiledRows = 64;      ///< Queries in a block of tiled attention.
inline constexpr U32 kLargestHead = 1024;  ///< Of the attention kernel that OpenCL has too.
inline constexpr U32 kLargestSplitHead = 256;

/// The most matrices that one launch multiplies by the same x.
inline constexpr U32 kMostMatrices = 3;

/// The operands of a launch, by number. Those of the first line are the views of gpu::Arguments.
// clang-format off
enum Place : U32 {
  kResult, kA, kB, kC, kD,
  kMore,
  kPlaces = kMore + U32{gpu::kMostExtraOperands},

  // Products: the kernels matvec, round_rows and finish.
  kX = kA, kNormWeight = kB, kResidual = kC,
  kMatrix = kMore, kBias = kMatrix + kMostMatrices, kProduct = kBias + kMostMatrices,  // Of each matrix.

  // The kernel rotate_store.
  kKeys = kMore, kValues, kKeyCache, kValueCache, kSlots,

  // The attention kernels.
  kPageTable = kMore,
};
// clang-format on
static_assert(kProduct + kMostMatrices <= kPlaces);

/// The one parameter of every kernel. An absent operand has a shape of zeros.
struct Parameters {
  gpu::Arguments args;
  View more[kPlaces - kMore];
  U64 buffers[kPlaces];
  U64 fault;
};

}  // namespace keel::cuda
