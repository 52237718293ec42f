// What the host and the kernels agree on. This file is C++, CUDA, OpenCL C and GLSL.
#ifdef __cplusplus
#pragma once

#include <cstdint>

namespace keel::gpu {

using U32 = std::uint32_t;
using I32 = std::int32_t;
using U64 = std::uint64_t;

#define STRUCT(name) struct name
#define CONSTANT(name, value) inline constexpr U32 name = value
#endif

// The work of one group. None of it depends on the number of work-items.
CONSTANT(kRowChunk, 1024);  ///< Values of one row, in the kernels that go row by row.
CONSTANT(kScatterChunk, 128);
CONSTANT(kScatterShares, 16);
CONSTANT(kRopeHeads, 8);
CONSTANT(kRearrangedBlocks, 256);

CONSTANT(kPanelRows, 32);
CONSTANT(kSlice, 32);     ///< Products go along a row in slices of this many values,
CONSTANT(kSumParts, 16);  ///< which are dealt in turn to this many partial sums.
CONSTANT(kTileRows, 64);
CONSTANT(kBatchUses, 64);  ///< The most rows of x that share one reading of a matrix.
CONSTANT(kFewUses, 8);     ///< The same in the kernels for decoding.

CONSTANT(kAttentionHeads, 4);     ///< Heads that share one reading of their keys and values.
CONSTANT(kAttentionChunk, 128);   ///< Slots whose scores are held at once.
CONSTANT(kHadamardValues, 4096);  ///< The longest Hadamard transform.
CONSTANT(kMostContextParts, 32);
CONSTANT(kLeastContextPart, 256);
CONSTANT(kSlotsInPage, 256);
CONSTANT(kMostSelectingGroups, 128);  ///< The tokens of one launch, whose scores need room.
CONSTANT(kLargestRecurrentHead, 512);
CONSTANT(kMostStateShares, 64);  ///< The sequences whose recurrences run side by side.

CONSTANT(kElementF32, 0);
CONSTANT(kElementF16, 1);
CONSTANT(kElementBF16, 2);
CONSTANT(kElementQ8_0, 3);

CONSTANT(kModeAdd, 0);
CONSTANT(kModeMul, 1);
CONSTANT(kModeScale, 2);
CONSTANT(kModeSilu, 3);
CONSTANT(kModeGelu, 4);
CONSTANT(kModeDiv, 5);
CONSTANT(kModeMaximum, 6);
CONSTANT(kModeSoftCap, 7);
CONSTANT(kModeClampedGated, 8);
CONSTANT(kModeSigmoid, 9);

CONSTANT(kUnaryExp, 0);
CONSTANT(kUnarySigmoid, 1);
CONSTANT(kUnarySoftplus, 2);
CONSTANT(kUnarySquaredRelu, 3);
CONSTANT(kUnarySignedSqrt, 4);
CONSTANT(kUnaryGeluErf, 5);

CONSTANT(kFaultGather, 0);
CONSTANT(kFaultScatter, 1);
CONSTANT(kFaultRange, 2);
CONSTANT(kFaultGatherWithin, 3);
CONSTANT(kFaultExpert, 4);
CONSTANT(kFaultDeltaRule, 5);
CONSTANT(kFaultPage, 6);
CONSTANT(kFaultConv, 7);
CONSTANT(kFaultScan, 8);
CONSTANT(kFaultSelectedPage, 9);
CONSTANT(kFaultListedSlot, 10);
CONSTANT(kFaultLoopLimit, 11);

CONSTANT(kDeltaRuleGrouped, 0);
CONSTANT(kDeltaRuleTiled, 1);
CONSTANT(kSelectiveScan, 2);

CONSTANT(kGatherNothing, 0);
CONSTANT(kGatherEntries, 1);
CONSTANT(kGatherWithin, 2);

CONSTANT(kOneMatrix, 0);
CONSTANT(kMatrixByHead, 1);
CONSTANT(kMatrixByChoice, 2);

/// An operand. Axes are aligned to the right, so the last is always 3. Sizes are the live ones. An absent
/// operand has a shape of zeros.
///
/// Weights in panels are [1, matrices, rows, depth], and strides[1] counts the rows from one matrix to the
/// next.
STRUCT(View) {
  U64 offset;  ///< In bytes, from the start of the buffer.
  U32 shape[4];
  U32 strides[4];  ///< In values.
  U32 element;     ///< kElement..., unless the kernel was built for one type.
  U32 in_panels;
  U32 first_row;  ///< Of the panels that start at `offset`.
  /// If it is not 0, the live size is in this word after the start of the Fault. Only a page table may have
  /// one.
  U32 live_word;
};

/// A brief view, for a kernel with very many operands. It has the strides of two axes, such as tokens and
/// heads. Whatever lies within those is contiguous.
STRUCT(Strip) {
  U64 offset;
  U32 outer;
  U32 inner;  ///< kAbsentStride if the operand is absent.
};
CONSTANT(kAbsentStride, 0x7FFFFFFF);

/// A run of a matrix's canonical bytes, on its way into or out of panels.
STRUCT(Rearrangement) {
  U32 first_row;
  U32 begin;  ///< Within the first row.
  U32 last_row;
  U32 end;  ///< Within the last row.
  U32 row_bytes;
  U32 pitch;  ///< From one canonical row to the next.
  U32 block_bytes;
  U32 head_bytes;  ///< Before a block's first word.
};

/// Which matrix multiplies each row of x. A *use* is one row of the result.
STRUCT(Routing) {
  U32 kind;  ///< kOneMatrix, kMatrixByHead or kMatrixByChoice.
  U32 uses;  ///< For each token.
  U32 matrices;
};

/// A launch can have this many views beyond the five of Arguments, or else this many strips. With them, a
/// kernel's arguments still fit the 1024 bytes that OpenCL guarantees.
CONSTANT(kMostExtraOperands, 9);
CONSTANT(kMostStrips, 20);

/// Every kernel takes a buffer for each view, then a Fault, then this. A KERNEL_WITH then takes a buffer, and
/// a view or a strip, for each extra operand.
STRUCT(Arguments) {
  View result;
  View a;
  View b;
  View c;
  View d;
  Rearrangement bytes;
  Routing routing;
  float number;  ///< A scale or an epsilon.
  float factor;  ///< Of a fused product.
  float slope;   ///< These two belong to an activation.
  float limit;
  U32 mode;  ///< Each kernel says what these four mean.
  U32 count;
  U32 share;
  U32 jobs;
  U32 few_rows;  ///< These two are the numbers of tokens at which one kernel gives way to another.
  U32 many_rows;
  U32 units;  ///< The device's compute units.
  U32 run;    ///< Differs from that of earlier runs, so that a Fault never needs clearing.
};

/// The first bad index of a run.
STRUCT(Fault) {
  U32 run;
  U32 kind;
  I32 begin;  ///< Or the index.
  I32 end;
  U32 limit;
};

#ifdef __cplusplus
}  // namespace keel::gpu
#endif
