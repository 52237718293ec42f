// One decoder for each type, chosen by the macro TYPE_<name>. The host also defines BLOCK_VALUES,
// BLOCK_BYTES and HEAD_BYTES; see panels.h. A decoder works on the same block of VECTOR rows at once.
// Fields are named by their canonical offset, and `i`, a multiple of 4, counts values in the block.
#ifndef KEEL_DECODERS_CL
#define KEEL_DECODERS_CL
#include "kernels/gpu/views.cl"

#define ODD_BYTES (BLOCK_BYTES % 4)
#define ODD_OFFSET (HEAD_BYTES != 0 ? 0 : BLOCK_BYTES - ODD_BYTES)
#define EACH_BYTE 0x01010101U

STRUCT(Block) {
  Pointer start;
  U32 lanes;  ///< The rows that are interleaved: kPanelRows, or 1 for canonical bytes.
  U32 lane;
};

/// The block that holds value `column` of row `row` of a matrix in panels.
DEVICE Block block_in_panels(Pointer base, View view, U32 row, U32 column) {
  const U32 number = row / kPanelRows * ceil_div(view.shape[3], BLOCK_VALUES) + column / BLOCK_VALUES;
  const Block block = {advanced(data_of(base, view), number, BLOCK_BYTES * kPanelRows), kPanelRows, row % kPanelRows};
  return block;
}

/// Where the piece of `width` bytes at this canonical offset lies, from the block's start.
DEVICE U32 place_of(Block b, U32 offset, U32 width) { return offset * b.lanes + b.lane * width; }

#if VECTOR == 1
// Canonical blocks may have any alignment.
DEVICE Words word(Block b, U32 offset) { return unaligned_word(b.start, place_of(b, offset, 4)); }
DEVICE Words odd_piece(Block b) {
  const U32 at = place_of(b, ODD_OFFSET, ODD_BYTES);
  return load_byte(b.start, at) | (ODD_BYTES == 1 ? 0 : load_byte(b.start, at + 1) << 8);
}
#else
// With the lane in the pointer, a constant offset becomes part of the instruction.
DEVICE Words word(Block b, U32 offset) { return weight_words(advanced(b.start, b.lane, 4), offset * b.lanes); }
DEVICE Words odd_piece(Block b) {
  const U32 at = place_of(b, ODD_OFFSET, ODD_BYTES);
  return ODD_BYTES == 1 ? weight_bytes(b.start, at) : weight_shorts(b.start, at);
}
#endif

/// value = scale * level + bias, for a run of 16 values.
STRUCT(Scales) {
  Floats scale;
  Floats bias;
};

/// Four consecutive values.
STRUCT(Quad) {
  Floats values[4];
};

DEVICE Scales scales(Floats scale, Floats bias) {
  const Scales both = {scale, bias};
  return both;
}

/// The magnitude of the E4M3 number in the low bits, with 480 for NaN. It needs no subnormal floats.
DEVICE Floats e4m3_magnitude(Words code) {
  const Words exponent = code >> 3 & 15U;
  const Words significand = WHERE(exponent, (code & 7U) | 8U, (code & 7U) << 1);
  return FLOATS_OF_INTEGERS(significand << exponent) * (1.0F / 1024);
}

#if defined(TYPE_F32) || defined(TYPE_F16) || defined(TYPE_BF16) || defined(TYPE_F8_E4M3) || \
    defined(TYPE_F8_B64)
#define WHOLE_SLICES 0

DEVICE Scales scales_of(Block b, U32 i) { return scales(FLOATS(1), FLOATS(0)); }

/// The E4M3 number at this offset in a block of whole words.
DEVICE Floats e4m3_at(Block b, U32 offset) {
#if VECTOR == 1
  const Words code = load_byte(b.start, place_of(b, offset & ~3U, 4) + (offset & 3));  // A canonical row may end within the word.
#else
  const Words code = word(b, offset & ~3U) >> (8 * (offset & 3));
#endif
  const Floats magnitude = e4m3_magnitude(code);
  const Floats value = magnitude * FLOATS_OF_BITS((code & 0x80U) << 24 | 0x3F800000U);
  return value + FLOATS_OF_BITS(WHERE(~code & 0x7FU, WORDS(0), WORDS(0x7FC00000U)));
}

DEVICE Floats value_of(Block b, U32 i, U32 next) {
#if defined(TYPE_F32)
  return FLOATS_OF_BITS(word(b, 4 * (i + next)));
#elif defined(TYPE_F16)
  const Words pair = word(b, 2 * i + next / 2 * 4);
  return floats_of_halves(next % 2 == 0 ? pair : pair >> 16);
#elif defined(TYPE_BF16)
  const Words pair = word(b, 2 * i + next / 2 * 4);
  return FLOATS_OF_BITS(next % 2 == 0 ? pair << 16 : pair & 0xFFFF0000U);
#elif defined(TYPE_F8_E4M3)
  return e4m3_at(b, i + next);
#elif defined(TYPE_F8_B64)
  return FLOATS_OF_BITS(word(b, 0)) * e4m3_at(b, 4 + i + next);
#endif
}

DEVICE Quad decode(Block b, Scales unused, U32 i) {
  Quad quad;
  UNROLL for (U32 next = 0; next < 4; ++next) quad.values[next] = value_of(b, i, next);
  return quad;
}

#else
#define WHOLE_SLICES 1

DEVICE Floats odd_half(Block b) { return floats_of_halves(odd_piece(b)); }
/// One of the two F16 numbers in a word.
DEVICE Floats half_in(Block b, U32 offset, U32 which) {
  return floats_of_halves(word(b, offset) >> (16 * which));
}
/// The `index`-th group of `width` bits from one byte on. It must end within that byte's word.
DEVICE Words bits(Block b, U32 offset, U32 width, U32 index) {
  const U32 in_word = (offset - HEAD_BYTES) & 3;
  return word(b, offset - in_word) >> (8 * in_word + width * index) & ((1U << width) - 1);
}
/// Moves each of the low four bits to the lowest bit of a byte. The multiplication spreads them out.
DEVICE Words bits_to_bytes(Words four_bits) { return (four_bits & 15U) * 0x00204081U & EACH_BYTE; }
/// The `index`-th group of `width` bits in each of four bytes. Each result stays in its own byte.
DEVICE Words four(Block b, U32 offset, U32 width, U32 index) {
  return word(b, offset) >> (width * index) & (((1U << width) - 1) * EACH_BYTE);
}
/// Values 0 to 15 are the low nibbles of 16 bytes, and 16 to 31 the high ones.
DEVICE Words nibbles(Block b, U32 offset, U32 i) { return four(b, offset + i % 16, 4, i / 16); }
/// The fifth bits of four codes, each at bit 4 of its own byte.
DEVICE Words fifth_bits(Block b, U32 offset, U32 i) { return bits_to_bytes(word(b, offset) >> i) << 4; }
/// K-quants: each run of 32 bytes holds 8 / width runs of 32 values, lowest bits first.
DEVICE Words plane(Block b, U32 offset, U32 width, U32 i) {
  const U32 runs = 8 / width;
  return four(b, offset + 32 * (i / 32 / runs) + i % 32, width, i / 32 % runs);
}
/// Q4_K and Q5_K: the 6-bit scale (`which` 0) or minimum (1) of the `j`-th 32 values.
DEVICE Floats six_bits(Block b, U32 which, U32 j) {
  const U32 own = 4 + 4 * which + j % 4;
  return FLOATS_OF_INTEGERS(j < 4 ? bits(b, own, 6, 0) : bits(b, 8 + j, 4, which) | bits(b, own, 2, 3) << 4);
}
/// The entry that the low four bits of `code` choose, of 16 bytes that are given as four words.
DEVICE Words table_entry(Words code, U32 w0, U32 w1, U32 w2, U32 w3) {
  const Words low = WHERE(code & 4U, WORDS(w1), WORDS(w0));
  const Words high = WHERE(code & 4U, WORDS(w3), WORDS(w2));
  return WHERE(code & 8U, high, low) >> ((code & 3U) << 3) & 255U;
}

// kIq4Values and kMxfp4Values of tensor/codebooks.h, as the four words that `table_entry` takes.
#define IQ4_LEVELS 0xBFAD9881U, 0xF6EADDCFU, 0x26190D01U, 0x71594535U
#define MXFP4_LEVELS 0x03020100U, 0x0C080604U, 0xFDFEFF00U, 0xF4F8FAFCU

// Each block type defines two functions. `scale_of` returns the scale of value `i`, and `codes_of` the codes of the
// four values from `i` on, one in each byte. It also defines one macro, which says how a code becomes a value:
//
//   ZERO_CODE    value = scale * (code - ZERO_CODE)
//   LEVEL_TABLE  value = scale * LEVEL_TABLE[code]
//   HAS_BIAS     value = scale * code + bias_of(b, i)
//
// A scale holds for 32 values, unless the type defines SCALE_RUN as 16.
#if defined(TYPE_Q4_0)
#define ZERO_CODE 8
DEVICE Floats scale_of(Block b, U32 i) { return odd_half(b); }
DEVICE Words codes_of(Block b, U32 i) { return nibbles(b, 2, i); }

#elif defined(TYPE_Q4_1)
#define HAS_BIAS
DEVICE Floats scale_of(Block b, U32 i) { return half_in(b, 0, 0); }
DEVICE Floats bias_of(Block b, U32 i) { return half_in(b, 0, 1); }
DEVICE Words codes_of(Block b, U32 i) { return nibbles(b, 4, i); }

#elif defined(TYPE_Q5_0)
#define ZERO_CODE 16
DEVICE Floats scale_of(Block b, U32 i) { return odd_half(b); }
DEVICE Words codes_of(Block b, U32 i) { return nibbles(b, 6, i) | fifth_bits(b, 2, i); }

#elif defined(TYPE_Q5_1)
#define HAS_BIAS
DEVICE Floats scale_of(Block b, U32 i) { return half_in(b, 0, 0); }
DEVICE Floats bias_of(Block b, U32 i) { return half_in(b, 0, 1); }
DEVICE Words codes_of(Block b, U32 i) { return nibbles(b, 8, i) | fifth_bits(b, 4, i); }

#elif defined(TYPE_Q8_0)
#define ZERO_CODE 128
DEVICE Floats scale_of(Block b, U32 i) { return odd_half(b); }
DEVICE Words codes_of(Block b, U32 i) { return word(b, 2 + i) ^ (128 * EACH_BYTE); }

#elif defined(TYPE_IQ4_NL)
#define LEVEL_TABLE IQ4_LEVELS
DEVICE Floats scale_of(Block b, U32 i) { return odd_half(b); }
DEVICE Words codes_of(Block b, U32 i) { return nibbles(b, 2, i); }

#elif defined(TYPE_MXFP4)
#define LEVEL_TABLE MXFP4_LEVELS
DEVICE Floats scale_of(Block b, U32 i) {
  const Words exponent = odd_piece(b);  // The scale is 2^(exponent - 128), which is subnormal below 2.
  return FLOATS_OF_BITS(WHERE(exponent >> 1, (exponent - 1U) << 23, (exponent + 1U) << 21));
}
DEVICE Words codes_of(Block b, U32 i) { return nibbles(b, 1, i); }

#elif defined(TYPE_Q2_K)
#define SCALE_RUN 16
#define HAS_BIAS
DEVICE Floats scale_of(Block b, U32 i) { return half_in(b, 80, 0) * FLOATS_OF_INTEGERS(bits(b, i / 16, 4, 0)); }
DEVICE Floats bias_of(Block b, U32 i) { return -half_in(b, 80, 1) * FLOATS_OF_INTEGERS(bits(b, i / 16, 4, 1)); }
DEVICE Words codes_of(Block b, U32 i) { return plane(b, 16, 2, i); }

#elif defined(TYPE_Q3_K)
#define SCALE_RUN 16
#define ZERO_CODE 4
DEVICE Floats scale_of(Block b, U32 i) {
  const U32 j = i / 16;
  const Words scale = bits(b, 96 + j % 8, 4, j / 8) | bits(b, 104 + j % 4, 2, j / 4) << 4;
  return odd_half(b) * FLOATS_OF_INTEGERS(scale - 32U);
}
DEVICE Words codes_of(Block b, U32 i) { return plane(b, 32, 2, i) | plane(b, 0, 1, i) << 2; }

#elif defined(TYPE_Q4_K)
#define HAS_BIAS
DEVICE Floats scale_of(Block b, U32 i) { return half_in(b, 0, 0) * six_bits(b, 0, i / 32); }
DEVICE Floats bias_of(Block b, U32 i) { return -half_in(b, 0, 1) * six_bits(b, 1, i / 32); }
DEVICE Words codes_of(Block b, U32 i) { return plane(b, 16, 4, i); }

#elif defined(TYPE_Q5_K)
#define HAS_BIAS
DEVICE Floats scale_of(Block b, U32 i) { return half_in(b, 0, 0) * six_bits(b, 0, i / 32); }
DEVICE Floats bias_of(Block b, U32 i) { return -half_in(b, 0, 1) * six_bits(b, 1, i / 32); }
DEVICE Words codes_of(Block b, U32 i) { return plane(b, 48, 4, i) | plane(b, 16, 1, i) << 4; }

#elif defined(TYPE_Q6_K)
#define SCALE_RUN 16
#define ZERO_CODE 32
DEVICE Floats scale_of(Block b, U32 i) {
  return odd_half(b) * FLOATS_OF_INTEGERS((bits(b, 192 + i / 16, 8, 0) ^ 128U) - 128U);
}
DEVICE Words codes_of(Block b, U32 i) {
  return four(b, 64 * (i / 128) + i % 64, 4, i / 64 % 2) | plane(b, 128, 2, i) << 4;
}

#elif defined(TYPE_IQ4_XS)
#define LEVEL_TABLE IQ4_LEVELS
DEVICE Floats scale_of(Block b, U32 i) {
  const U32 j = i / 32;
  const Words scale = bits(b, 4 + j / 2, 4, j % 2) | bits(b, 2 + j / 4, 2, j % 4) << 4;
  return half_in(b, 0, 0) * FLOATS_OF_INTEGERS(scale - 32U);
}
DEVICE Words codes_of(Block b, U32 i) { return nibbles(b, 8 + 16 * (i / 32), i % 32); }

#elif defined(TYPE_NVFP4)
#define SCALE_RUN 16
#define LEVEL_TABLE MXFP4_LEVELS
DEVICE Floats scale_of(Block b, U32 i) {
  const Words code = bits(b, i / 16, 8, 0);
  return e4m3_magnitude(WHERE(code ^ 0x7FU, code, WORDS(0))) * 0.5F;
}
DEVICE Words codes_of(Block b, U32 i) { return four(b, 4 + i / 16 * 8 + i % 8, 4, i / 8 % 2); }

#elif defined(TYPE_Q1_0)
#define ZERO_CODE 1
DEVICE Floats scale_of(Block b, U32 i) { return odd_half(b); }
DEVICE Words codes_of(Block b, U32 i) { return bits_to_bytes(bits(b, 2 + i / 8, 4, i / 4 % 2)) << 1; }

#elif defined(TYPE_Q2_0)
#define ZERO_CODE 1
DEVICE Floats scale_of(Block b, U32 i) { return odd_half(b); }
DEVICE Words codes_of(Block b, U32 i) {
  const Words codes = bits(b, 2 + i / 4, 8, 0);
  const Words halves = codes | codes << 12;
  return (halves | halves << 6) & (3 * EACH_BYTE);
}

#elif defined(TYPE_TQ2_0)
#define ZERO_CODE 1
DEVICE Floats scale_of(Block b, U32 i) { return odd_half(b); }
DEVICE Words codes_of(Block b, U32 i) { return plane(b, 0, 2, i); }

#elif defined(TYPE_TQ1_0)
#define ZERO_CODE 1
DEVICE Floats scale_of(Block b, U32 i) { return odd_half(b); }
/// Each byte is a fraction of 256, whose digits in base 3 are codes. Two bytes at a time have room to
/// multiply.
DEVICE Words digits_of(Words fractions, U32 power) {
  return ((fractions & 0x00FF00FFU) * power & 0x00FF00FFU) * 3U & 0x03000300U;
}
DEVICE Words codes_of(Block b, U32 i) {
  const U32 start = i < 160 ? 0 : i < 240 ? 32 : 48;
  const U32 run = i < 160 ? 32 : i < 240 ? 16 : 4;
  const U32 digit = (i - 5 * start) / run;
  const U32 power = digit == 4 ? 81 : 0x1B090301U >> (8 * digit) & 255;
  const Words fractions = word(b, start + (i - 5 * start) % run);
  return digits_of(fractions, power) >> 8 | digits_of(fractions >> 8, power);
}

#else
#include "kernels/gpu/grid_decoders.cl"
#endif

#ifndef SCALE_RUN
#define SCALE_RUN 32
#endif

DEVICE Scales scales_of(Block b, U32 i) {
  const Floats scale = scale_of(b, i);
#if defined(HAS_BIAS)
  return scales(scale, bias_of(b, i));
#elif defined(ZERO_CODE)
  return scales(scale, scale * -F32(ZERO_CODE));
#else
  return scales(scale, FLOATS(0));
#endif
}

DEVICE Floats level_of(Words code) {
#ifdef LEVEL_TABLE
  return FLOATS_OF_INTEGERS((table_entry(code, LEVEL_TABLE) ^ 128U) - 128U);
#else
  return FLOATS_OF_INTEGERS(code);
#endif
}

DEVICE Quad decode(Block b, Scales with, U32 i) {
  const Words codes = codes_of(b, i);
  Quad quad;
  UNROLL for (U32 next = 0; next < 4; ++next) {
    quad.values[next] = MULTIPLY_ADD(with.scale, level_of(codes >> (8 * next) & 255U), with.bias);
  }
  return quad;
}
#endif

#endif
