#pragma once

#include "kernels/gpu/arguments.h"

// What the host and the CUDA kernels agree on, beyond what all GPU kernels do.

#ifdef __CUDACC__
#define KEEL_HOST_AND_CARD __host__ __device__
#else
#define KEEL_HOST_AND_CARD
#endif

namespace keel::cuda {

using gpu::I32;
using gpu::U32;
using gpu::U64;
using gpu::View;

inline constexpr U32 kWarp = 32;
inline constexpr U32 kBlockThreads =
    256;  ///< Of every kernel but matvec, and those of attention that say otherwise.
inline constexpr U32 kBlockWarps = kBlockThreads / kWarp;
inline constexpr U32 kMatVecThreads = 512;
inline constexpr U32 kTiledThreads = 128;  ///< Of tiled_attention and merge_attention.

inline constexpr U32 kLargestHead = 1024;  ///< Of the attention kernel that OpenCL has too.
inline constexpr U32 kLargestSplitHead = 256;

/// The most matrices that one launch multiplies by the same x.
inline constexpr U32 kMostMatrices = 3;
/// The most panels that a block of matvec takes at once.
inline constexpr U32 kMostTeams = kMatVecThreads / gpu::kPanelRows;
/// In matvec, this many threads take one part of one block of a panel,
inline constexpr U32 kAcross = gpu::kPanelRows / 4;
/// and a block of this many slices has this many parts, so that few rows still fill a card.
KEEL_HOST_AND_CARD constexpr U32 parts_of_block(U32 slices) { return slices > 4 ? 4 : slices; }

/// How round_uses.cuh writes x for batch_product.cuh.
enum XForm : U32 { kXCodes, kXF16, kXBF16, kXF32 };
/// The words in which it holds one slice of kFewUses rows.
KEEL_HOST_AND_CARD constexpr U32 x_tile_words(U32 form) {
  if (form == kXF32) return gpu::kFewUses * gpu::kSlice;
  return gpu::kFewUses * (form == kXCodes ? gpu::kSlice / 4 + 4 : gpu::kSlice / 2 + 1);
}

/// It pads each row with zeros to a multiple of this many slices.
inline constexpr U32 kSliceStep = 4;
KEEL_HOST_AND_CARD constexpr U32 padded_slices(U32 depth) {
  return (depth + kSliceStep * gpu::kSlice - 1) / (kSliceStep * gpu::kSlice) * kSliceStep;
}

/// The plan of attention_plan.cuh starts with this. Then come the parts of each token, the tiled jobs and the
/// split ones.
struct PlanHeader {
  U32 tiled_jobs;
  U32 split_jobs;
};
/// Where a token's partial results are.
struct TokenParts {
  U32 first_row;
  U32 count;
};
/// One part of the context of some consecutive tokens.
struct AttentionJob {
  U32 first_token;
  U32 tokens;
  U32 begin;  ///< The slots.
  U32 end;
  U32 part;
};

/// The operands of a launch, by number. Those of the first line are the views of gpu::Arguments.
// clang-format off
enum Place : U32 {
  kResult, kA, kB, kC, kD,
  kMore,
  kPlaces = kMore + gpu::kMostExtraOperands,

  // Products. matvec has the norm's weight and the choices, and batch_product the rounded x and the table of batches.
  kX = kA, kNormWeight = kB, kRoundedX = kB, kResidual = kC, kChoices = kD, kBatchTable = kD,
  kMatrix = kMore, kBias = kMatrix + kMostMatrices, kProduct = kBias + kMostMatrices,  // Of each matrix.

  // The kernel rotate_store.
  kKeys = kMore, kValues, kKeyCache, kValueCache, kSlots,

  // The attention kernels.
  kPageTable = kMore, kMask, kPlan, kSinks,
};
// clang-format on
static_assert(kProduct + kMostMatrices <= kPlaces);

/// The one parameter of every kernel.
struct Parameters {
  gpu::Arguments args;
  View more[kPlaces - kMore];
  gpu::Strip strips[gpu::kMostStrips];  ///< Their offsets are addresses.
  U64 buffers[kPlaces];
  U64 fault;
};

}  // namespace keel::cuda
