// The part of decoders.cl for the types from IQ1 to IQ3. tensor/codebooks.h describes their grids, and
// tensor/codecs/grids.cpp their blocks. A code is a signed level plus 64.

#define ZERO_CODE 64
#define HAS_GRID

TABLE kGrid[] = {
#if defined(TYPE_IQ1_S) || defined(TYPE_IQ1_M)
#include "tensor/grids/iq1.inc"
#elif defined(TYPE_IQ2_XXS)
#include "tensor/grids/iq2_xxs.inc"
#elif defined(TYPE_IQ2_XS)
#include "tensor/grids/iq2_xs.inc"
#elif defined(TYPE_IQ2_S)
#include "tensor/grids/iq2_s.inc"
#elif defined(TYPE_IQ3_XXS)
#include "tensor/grids/iq3_xxs.inc"
#elif defined(TYPE_IQ3_S)
#include "tensor/grids/iq3_s.inc"
#endif
};

/// The codes of values `i` to `i` + 3 of a point of 8 values, one in each byte.
DEVICE Words of_eight(Words index, U32 i) {
  const Words point = LOOK_UP(kGrid, index);
  return (point | point >> 2 << 16) >> (i & 4) & (3 * EACH_BYTE);
}
/// The same for a point of 4 values.
DEVICE Words of_four(Words index) {
  const Words point = LOOK_UP(kGrid, index);
  return (point | point >> 4 << 16) & (7 * EACH_BYTE);
}

/// `signs` has a bit for each of the 8 values around `i`.
DEVICE Words with_signs(Words levels, Words signs, U32 i) {
  return levels + 64 * EACH_BYTE - ((levels & bits_to_bytes(signs >> (i & 4)) * 255U) << 1);
}
/// Gives the low seven signs an eighth, which makes the number of negative values even.
DEVICE Words with_parity(Words bits) {
  const Words signs = bits & 127U;
  return signs | (WORDS(0x6996U) >> ((signs ^ signs >> 4) & 15U) & 1U) << 7;
}
/// The levels are 8, 25 and 43.
DEVICE Words iq2_codes(Words index, Words signs, U32 i) {
  const Words codes = of_eight(index, i);
  return with_signs(codes * 17U + (codes >> 1 & EACH_BYTE) + 8 * EACH_BYTE, signs, i);
}
/// In eighths. `lowered` is 0 or 1.
DEVICE Words iq1_codes(Words index, Words lowered, U32 i) {
  return (of_eight(index, i) << 3) + 57 * EACH_BYTE - lowered * (2 * EACH_BYTE);
}
DEVICE Floats odd_multiple(Floats unit, Words half_multiple) {
  return unit * FLOATS_OF_INTEGERS(half_multiple << 1 | 1U);
}

#if defined(TYPE_IQ2_XXS)
DEVICE Floats scale_of(Block b, U32 i) {
  return odd_multiple(odd_half(b) * 0.125F, word(b, 6 + i / 32 * 8) >> 28);
}
DEVICE Words codes_of(Block b, U32 i) {
  const U32 k = i / 8 % 4;
  return iq2_codes(bits(b, 2 + i / 32 * 8 + k, 8, 0), with_parity(word(b, 6 + i / 32 * 8) >> (7 * k)), i);
}

#elif defined(TYPE_IQ2_XS)
#define SCALE_RUN 16
DEVICE Floats scale_of(Block b, U32 i) {
  return odd_multiple(odd_half(b) * 0.125F, bits(b, 66 + i / 32, 4, i / 16 % 2));
}
DEVICE Words codes_of(Block b, U32 i) {
  const Words both = bits(b, 2 + i / 8 * 2, 16, 0);
  return iq2_codes(both & 511U, with_parity(both >> 9), i);
}

#elif defined(TYPE_IQ2_S)
#define SCALE_RUN 16
DEVICE Floats scale_of(Block b, U32 i) {
  return odd_multiple(odd_half(b) * 0.125F, bits(b, 74 + i / 32, 4, i / 16 % 2));
}
DEVICE Words codes_of(Block b, U32 i) {
  return iq2_codes(bits(b, 2 + i / 8, 8, 0) | bits(b, 66 + i / 32, 2, i / 8 % 4) << 8,
                   bits(b, 34 + i / 8, 8, 0), i);
}

#elif defined(TYPE_IQ3_XXS)
DEVICE Floats scale_of(Block b, U32 i) {
  return odd_multiple(odd_half(b) * 0.25F, word(b, 66 + i / 32 * 4) >> 28);
}
/// The levels are 4, 12 and so on, but the last is 62.
DEVICE Words codes_of(Block b, U32 i) {
  const Words codes = of_four(bits(b, 2 + i / 4, 8, 0));
  const Words levels = (codes << 3) + 4 * EACH_BYTE + ((codes + EACH_BYTE) >> 2 & (2 * EACH_BYTE));
  return with_signs(levels, with_parity(word(b, 66 + i / 32 * 4) >> (7 * (i / 8 % 4))), i);
}

#elif defined(TYPE_IQ3_S)
DEVICE Floats scale_of(Block b, U32 i) {
  return odd_multiple(odd_half(b), bits(b, 106 + i / 64, 4, i / 32 % 2));
}
DEVICE Words codes_of(Block b, U32 i) {
  const Words codes = of_four(bits(b, 2 + i / 4, 8, 0) | bits(b, 66 + i / 32, 1, i / 4 % 8) << 8);
  return with_signs(codes << 1 | EACH_BYTE, bits(b, 74 + i / 8, 8, 0), i);
}

#elif defined(TYPE_IQ1_S)
DEVICE Floats scale_of(Block b, U32 i) {
  return odd_multiple(odd_half(b) * 0.125F, bits(b, 34 + i / 32 * 2, 3, 4));
}
DEVICE Words codes_of(Block b, U32 i) {
  const U32 rest = 34 + i / 32 * 2;
  return iq1_codes(bits(b, 2 + i / 8, 8, 0) | bits(b, rest, 3, i / 8 % 4) << 8, bits(b, rest, 1, 15), i);
}

#elif defined(TYPE_IQ1_M)
#define SCALE_RUN 16
DEVICE Floats scale_of(Block b, U32 i) {
  const Words scale =
      bits(b, 49, 4, 1) | bits(b, 51, 4, 1) << 4 | bits(b, 53, 4, 1) << 8 | bits(b, 55, 4, 1) << 12;
  return odd_multiple(floats_of_halves(scale) * 0.125F, bits(b, 48 + i / 64 * 2, 3, i / 16 % 4));
}
DEVICE Words codes_of(Block b, U32 i) {
  const Words rest = bits(b, 32 + i / 16, 4, i / 8 % 2);
  return iq1_codes(bits(b, i / 8, 8, 0) | (rest & 7U) << 8, rest >> 3, i);
}

#else
#error "This weight type has no GPU decoder."
#endif
