// Eight values of x, which is a quarter of a slice.
#pragma once

#include "kernels/gpu/views.cl"

struct Eight {
  float values[8];
};

/// The values from `column` on of a row of `depth`, and zeros beyond it.
DEVICE Eight load_eight(const float* row, U32 column, U32 depth) {
  Eight x;
  if (column + 8 <= depth && reinterpret_cast<U64>(row) % sizeof(Floats) == 0) {
    UNROLL for (U32 half = 0; half < 2; ++half) {
      const Floats four = reinterpret_cast<const Floats*>(row + column)[half];
      UNROLL for (U32 i = 0; i < 4; ++i) x.values[4 * half + i] = four.lane[i];
    }
  } else {
    UNROLL for (U32 i = 0; i < 8; ++i) x.values[i] = column + i < depth ? row[column + i] : 0;
  }
  return x;
}

/// The whole warp must call it. Four neighbouring lanes hold a slice.
DEVICE U32 slice_magnitude(const Eight& x) {
  U32 bits = 0;
  UNROLL for (const float value : x.values) bits = larger(bits, magnitude_bits(value));
  return lane_max(bits, 1, 4);
}

/// The values as signed bytes, and the sum of the codes of their half of the slice.
struct EightCodes {
  U32 words[2];
  float scale;
  I32 sum;
};

/// The scale's last two bits are 0, so that its product with 3 is exact. The whole warp must call it.
DEVICE EightCodes round_to_codes(const Eight& x) {
  const float top = __uint_as_float(slice_magnitude(x));
  const bool is_finite = top <= FLT_MAX;
  EightCodes codes{.scale = is_finite ? __uint_as_float((__float_as_uint(top / 127) + 3) & ~3U) : top};
  const float inverse = top > 0x1p-118F ? 1 / codes.scale : 0;
  UNROLL for (U32 i = 0; i < 8; ++i) codes.words[i / 4] |= (__float2int_rn(x.values[i] * inverse) & 255U)
                                                           << (i % 4 * 8);
  constexpr I32 kOnes = 0x01010101;
  codes.sum = lane_sum(
      __dp4a(static_cast<I32>(codes.words[0]), kOnes, __dp4a(static_cast<I32>(codes.words[1]), kOnes, 0)), 1,
      2);
  return codes;
}
