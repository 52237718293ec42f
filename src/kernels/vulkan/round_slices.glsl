// Rounds the contiguous values of a to signed bytes, for integer_slice.glsl. A work-item takes one slice, and writes its codes,
// their scale, and the sum of the values that each half of them stands for.
#include "kernels/gpu/views.cl"

KERNEL(round_slices) {
  const uint slice = GROUP_ID * GROUP + LOCAL_ID;
  if (slice >= row_count(args.a) * (args.a.shape[3] / kSlice)) return;
  const Pointer x = advanced(data_of(a, args.a), slice, 4 * kSlice);
  const Pointer to = whole_row(result, args.result, slice);
  uint top = 0;  // Compared as integers, NaN is the largest magnitude, and so reaches the scale.
  for (uint i = 0; i < kSlice; ++i) top = max(top, load_word(x, i) & 0x7FFFFFFFU);
  const float scale = uintBitsToFloat(top) / 127;
  const float inverse_scale = scale > 1e-37 ? 1 / scale : 0;
  store_float(to, 8, scale);
  for (uint run = 0; run < 2; ++run) {
    float sum = 0;
    for (uint word = 4 * run; word < 4 * run + 4; ++word) {
      const vec4 codes = clamp(roundEven(load_floats(x, 4 * word) * inverse_scale), -127, 127);
      const uvec4 bytes = (uvec4(ivec4(codes)) & 255U) << uvec4(0, 8, 16, 24);
      store_word(to, word, bytes.x | bytes.y | bytes.z | bytes.w);
      sum += sum_of_lanes(codes);
    }
    store_float(to, 9 + run, scale * sum);
  }
}
