// The product with one slice for matvec.cl, in integer dot products. x is what round_slices.glsl has made of it.

/// OpSDot, for four signed bytes in each word.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4450)
int packed_dot(uint x, uint y, spirv_literal const int format);

const uint kRoundedSliceBytes = 48;

/// The levels of four values of each row, as signed bytes.
uvec4 signed_levels(Block block, uint i) {
  const uvec4 codes = codes_of(block, i);
#if defined(LEVEL_TABLE)
  uvec4 levels = uvec4(0);
  UNROLL for (uint shift = 0; shift < 32; shift += 8) levels |= table_entry(codes >> shift, LEVEL_TABLE) << shift;
  return levels;
#elif defined(ZERO_CODE)
  return (codes + (128 - ZERO_CODE) * EACH_BYTE) ^ (128 * EACH_BYTE);
#else
  return codes;
#endif
}

FewSums add_slice(FewSums sums, Block block, FewRows rows, uint column, uint depth) {
  for (uint run = 0; run < 2; ++run) {
    const uint first = column % BLOCK_VALUES + 16 * run;
    const Scales with = scales_of(block, first);
    uvec4 levels[4];
    UNROLL for (uint quad = 0; quad < 4; ++quad) levels[quad] = signed_levels(block, first + 4 * quad);
    UNROLL for (uint use = 0; use < kFewUses; ++use) {
      if (use >= rows.count) continue;
      const Pointer x = advanced(rows.x, (rows.starts[use] + column) / kSlice, kRoundedSliceBytes);
      const uvec4 codes = weight_words(x, 16 * run);
      ivec4 dots = ivec4(0);
      UNROLL for (uint i = 0; i < 16; ++i) dots[i % 4] += packed_dot(levels[i / 4][i % 4], codes[i / 4], 0);
      sums.of_use[use] = fma(with.scale, vec4(dots) * load_float(x, 8), sums.of_use[use]);
#ifdef HAS_BIAS
      sums.of_use[use] = fma(with.bias, vec4(load_float(x, 9 + run)), sums.of_use[use]);
#endif
    }
  }
  return sums;
}
