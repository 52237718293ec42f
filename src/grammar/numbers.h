#pragma once

#include <limits>

#include "grammar/rules.h"

namespace keel::grammar {

/// Wide enough for any 64-bit integer and any double.
using Exact = long double;
inline constexpr Exact kLargestExact = std::numeric_limits<std::uint64_t>::max();

struct NumberRange {
  Exact min = -std::numeric_limits<Exact>::infinity();
  Exact max = std::numeric_limits<Exact>::infinity();
  bool excludes_min = false;
  bool excludes_max = false;

  void raise_min(Exact bound, bool excludes);
  void lower_max(Exact bound, bool excludes);
  bool holds(Exact value) const {
    return (excludes_min ? value > min : value >= min) && (excludes_max ? value < max : value <= max);
  }
};

/// If there is a bound, these are within kLargestExact.
RuleId integers_in(Rules& rules, const NumberRange& range);
/// They are in the range after they are rounded to a double. Only without bounds may they have an exponent.
RuleId numbers_in(Rules& rules, const NumberRange& range);

/// The multiples of `step` in the range, of up to 15 digits. Fails with kUnsupported if they take too many
/// rules.
Result<RuleId> multiples_in(Rules& rules, const NumberRange& range, double step, bool with_fractions);

}  // namespace keel::grammar
