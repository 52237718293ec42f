// What the host and the kernels agree on. This file is C++, CUDA and OpenCL C.
#ifdef __cplusplus
#pragma once

#include <cstdint>

namespace keel::gpu {

using U32 = std::uint32_t;
using I32 = std::int32_t;
using U64 = std::uint64_t;
#endif

/// The work of one group. None of it depends on the number of work-items.
enum {
  kRowChunk = 1024,  ///< Values of one row, in the kernels that go row by row.
  kScatterChunk = 128,
  kScatterShares = 16,
  kRopeHeads = 8,
  kRearrangedBlocks = 256,

  kPanelRows = 32,
  kSlice = 32,     ///< Products go along a row in slices of this many values,
  kSumParts = 16,  ///< which are dealt in turn to this many partial sums.
  kTileRows = 64,
  kTileTokens = 64,

  kAttentionHeads = 4,     ///< Heads that share one reading of their keys and values.
  kAttentionChunk = 128,   ///< Slots whose scores are held at once.
  kHadamardValues = 4096,  ///< The longest Hadamard transform.
  kMostContextParts = 16,
  kLeastContextPart = 256,
  kSlotsInPage = 256,
  kMostSelectingGroups = 128,  ///< Each needs room for the scores of one token.
};

enum { kElementF32, kElementF16, kElementBF16, kElementQ8_0 };
enum {
  kModeAdd,
  kModeMul,
  kModeScale,
  kModeSilu,
  kModeGelu,
  kModeDiv,
  kModeMaximum,
  kModeSoftCap,
  kModeClampedGated
};
enum { kUnaryExp, kUnarySigmoid, kUnarySoftplus, kUnarySquaredRelu, kUnarySignedSqrt, kUnaryGeluErf };
enum {
  kFaultGather,
  kFaultScatter,
  kFaultRange,
  kFaultGatherWithin,
  kFaultExpert,
  kFaultDeltaRule,
  kFaultPage,
  kFaultConv,
  kFaultScan,
  kFaultSelectedPage,
  kFaultListedSlot
};
enum { kDeltaRuleGrouped, kDeltaRuleTiled, kSelectiveScan };
enum { kGatherNothing, kGatherEntries, kGatherWithin };

/// An operand. Axes are aligned to the right, so the last is always 3. Sizes are the live ones.
struct View {
  U64 offset;  ///< In bytes, from the start of the buffer.
  U32 shape[4];
  U32 strides[4];  ///< In values.
  U32 element;     ///< kElement..., unless the kernel was built for one type.
  U32 in_panels;
  U32 first_row;  ///< Of the panels that start at `offset`.
  U32 unused;
};

/// Canonical bytes [begin, end) of a matrix, on their way into or out of panels.
struct Rearrangement {
  U64 begin;
  U64 end;
  U64 row_bytes;
  U64 pitch;  ///< From one canonical row to the next. If it is not `row_bytes`, `begin` is 0.
  U32 block_bytes;
  U32 head_bytes;  ///< Before a block's first word.
};

/// The most operands that one launch can have beyond the five of Arguments. With them, a kernel's arguments
/// still fit the 1024 bytes that OpenCL guarantees.
enum { kMostExtraOperands = 9 };

/// Every kernel takes a buffer for each view, then a Fault, then this. A KERNEL_WITH then takes a buffer and
/// a view for each extra operand.
struct Arguments {
  struct View result;
  struct View a;
  struct View b;
  struct View c;
  struct View d;
  struct Rearrangement bytes;
  float number;  ///< A scale or an epsilon.
  float factor;  ///< Of a fused product, or a limit.
  U32 mode;      ///< Each kernel says what this means,
  U32 count;     ///< and this.
  U32 few_rows;  ///< Up to this many rows, the kernels for decoding run instead of those for prompts.
  U32 run;       ///< Differs from that of earlier runs, so that a Fault never needs clearing.
};

/// The first bad index of a run.
struct Fault {
  U32 run;
  U32 kind;
  I32 begin;  ///< Or the index.
  I32 end;
  U32 limit;
};

#ifdef __cplusplus
}  // namespace keel::gpu
#endif
