#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

// libzdnn reports values that are too large for DLFLOAT16, but turns those below 2^-31 into zeros in silence.

namespace keel::zdnn {

inline float largest_magnitude(std::span<const float> values) {
  float largest = 0;
  for (const float value : values) largest = std::max(largest, std::abs(value));
  return largest;
}

/// The size of some values, by their largest magnitude. Zeros cannot underflow, so theirs is infinite.
inline float peak_of(float largest) { return largest > 0 ? largest : std::numeric_limits<float>::infinity(); }

/// Whether a product of operands with these peaks could lose more to underflow than to rounding its largest
/// terms.
inline bool may_underflow(float x, float weight) { return std::min({x, weight, x * weight}) < 0x1p-21F; }

}  // namespace keel::zdnn
