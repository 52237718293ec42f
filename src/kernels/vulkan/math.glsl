// The functions that GLSL lacks, or that Vulkan allows to be too coarse.

// The execution mode SignedZeroInfNanPreserve, for 32 bits. Without it, a driver may assume that all numbers are finite.
spirv_execution_mode(capabilities = [4466], 4461, 32);

#define INFINITY uintBitsToFloat(0x7F800000U)
#define FLT_MAX uintBitsToFloat(0x7F7FFFFFU)
#define fabs abs

// NMin and NMax, which return the other operand for a NaN.
spirv_instruction(set = "GLSL.std.450", id = 79) float fmin(float x, float y);
spirv_instruction(set = "GLSL.std.450", id = 80) float fmax(float x, float y);
spirv_instruction(set = "GLSL.std.450", id = 80) vec4 fmax(vec4 x, vec4 y);

/// The F16 number in the low half of a word. unpackHalf2x16 may flush a subnormal one.
float floats_of_halves(uint word) {
  const float subnormal = float(word & 0x3FFU) * uintBitsToFloat(0x33800000U | (word & 0x8000U) << 16);
  return (word & 0x7C00U) == 0 ? subnormal : unpackHalf2x16(word).x;
}
vec4 floats_of_halves(uvec4 words) {
  return vec4(floats_of_halves(words.x), floats_of_halves(words.y), floats_of_halves(words.z), floats_of_halves(words.w));
}

/// Rounds to nearest, ties to even. packHalf2x16 may round in any way.
uint half_of_float(float x) {
  const uint bits = floatBitsToUint(x) & 0x7FFFFFFFU;
  uint magnitude = (bits - 0x38000000U + 0xFFFU + (bits >> 13 & 1U)) >> 13;
  if (bits < 0x38800000U) magnitude = uint(roundEven(abs(x) * 16777216.0));
  if (bits >= 0x47800000U) magnitude = bits > 0x7F800000U ? 0x7E00U : 0x7C00U;
  return magnitude | (floatBitsToUint(x) >> 16 & 0x8000U);
}

/// For x from 0 to 1, as the series of 2 atanh(x / (2 + x)).
float log1p(float x) {
  const float z = x / (2 + x);
  float sum = 0;
  [[unroll]] for (int n = 15; n > 0; n -= 2) sum = sum * z * z + 1.0 / n;
  return 2 * z * sum;
}

/// Formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7.
float erfc(float x) {
  const float t = 1 / (1 + 0.3275911 * abs(x));
  const float series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
  const float tail = series * exp(-x * x);
  return x < 0 ? 2 - tail : tail;
}

float bounded_tanh(float x) {
  const float squared = x * x;
  if (abs(x) < 0.1) return x * (1 - squared * (1.0 / 3 - squared * (2.0 / 15)));
  return sign(x) * (1 - 2 / (exp(2 * abs(x)) + 1)) + (isnan(x) ? x : 0);
}
#define tanh bounded_tanh

/// The angle as a fraction of a turn, in units of 2^-32. Vulkan's own sine is accurate only within one turn.
uint turns_of(float angle) {
  // The bits of 1 / 2 pi, after two words of zeros.
  const uint kInverse[] = {0, 0, 0x28BE60DBU, 0x9391054AU, 0x7F09D5F4U, 0x7D4D3770U, 0x36D8A566U, 0x4F10E410U};
  const uint bits = floatBitsToUint(angle);
  const uint first_bit = clamp(bits >> 23 & 0xFFU, 86U, 254U) - 86;
  const uint word = first_bit / 32;
  const uint shift = first_bit % 32;
  const uint high = kInverse[word] << shift | kInverse[word + 1] >> 1 >> (31 - shift);
  const uint low = kInverse[word + 1] << shift | kInverse[word + 2] >> 1 >> (31 - shift);
  const uint significand = (bits & 0x7FFFFFU) | 0x800000U;
  uint carried;
  uint dropped;
  umulExtended(significand, low, carried, dropped);
  const uint turns = significand * high + carried;
  return angle < 0 ? -turns : turns;
}

float sine_of_turns(uint turns) {
  const uint quadrant = (turns + (1U << 29)) >> 30;
  const float x = float(int(turns - (quadrant << 30))) * 1.4629180792671596e-9;
  const float y = x * x;
  const float sine = x * (1 - y * (1.0 / 6 - y * (1.0 / 120 - y * (1.0 / 5040 - y * (1.0 / 362880)))));
  const float cosine = 1 - y * (0.5 - y * (1.0 / 24 - y * (1.0 / 720 - y * (1.0 / 40320))));
  const float value = quadrant % 2 == 0 ? sine : cosine;
  return quadrant < 2 ? value : -value;
}
// An angle that is not finite gives NaN.
#define sin(angle) (sine_of_turns(turns_of(angle)) + 0 * (angle))
#define cos(angle) (sine_of_turns(turns_of(angle) + (1U << 30)) + 0 * (angle))
