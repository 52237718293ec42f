// x as batch_product.cuh reads it. A *tile* is kFewUses consecutive positions, which the tensor cores take at
// once. Each slice of a tile is one of these structs, in which the 32 lanes of a warp find their operands
// side by side.
#pragma once

#include "kernels/gpu/views.cl"

/// An I32 sum that starts as these bits is also a float: this number plus the sum.
constexpr I32 kFloatOrigin = 0x4B400000;
constexpr float kOriginValue = 0x3p22F;

struct alignas(8) WordPair {
  U32 low;
  U32 high;
};

struct CodeTile {
  WordPair codes[kFewUses][4];  ///< Values 4c to 4c + 3 of each half of the slice.
  Floats scales[kFewUses / 2];  ///< For two uses: the scale, and -kOriginValue times it.
  Floats sums[kFewUses / 2];    ///< For two uses: the sum of each half of the slice.
};

struct HalfTile {
  Words halves[kFewUses][4];  ///< Values 8c to 8c + 7, as F16 or BF16.
  float scales[kFewUses];
};

struct FloatTile {
  Floats values[kSlice / 2][kFewUses / 2];  ///< Two values of one use, and then those of the next.
};

static_assert(sizeof(CodeTile) == 4 * x_tile_words(kXCodes) && sizeof(HalfTile) == 4 * x_tile_words(kXF16) &&
              sizeof(FloatTile) == 4 * x_tile_words(kXF32));
