// The rules for `multipleOf`. A number with a step of m / 10^d is read as a whole number of 10^-d, and each
// digit leads to the rule for the remainder so far.

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "base/errors.h"
#include "base/strings.h"
#include "grammar/numbers.h"

namespace keel::grammar {
namespace {

constexpr int kMostDigits = 15;
constexpr std::size_t kMostRulesOfAStep = 300'000;

std::int64_t power_of_ten(int exponent) { return exponent == 0 ? 1 : 10 * power_of_ten(exponent - 1); }

class Multiples {
 public:
  Multiples(Rules& rules, std::int64_t step, int decimals)
      : rules_(rules), step_(step), decimals_(decimals), rules_before_(rules.size()) {}

  bool is_too_large() const { return rules_.size() > rules_before_ + kMostRulesOfAStep; }

  RuleId magnitudes(std::int64_t least, std::int64_t most) {
    std::vector<RuleId> lengths;
    for (int digits = decimals_ + 1; digits <= kMostDigits; ++digits) {
      const std::int64_t smallest = digits == decimals_ + 1 ? 0 : power_of_ten(digits - 1);
      lengths.push_back(
          endings(digits, std::max(least, smallest), std::min(most, power_of_ten(digits) - 1), 0));
    }
    return rules_.choice(std::move(lengths));
  }

 private:
  /// The last digits of a number, from `least` to `most`, when those before have left this remainder.
  RuleId endings(int digits, std::int64_t least, std::int64_t most, std::int64_t remainder) {
    const std::int64_t first = least + (step_ - (remainder + least) % step_) % step_;
    if (first > most || is_too_large()) return Rules::kImpossible;
    if (digits == 0) return Rules::kEmptyText;
    const auto [known, is_new] = known_.try_emplace({digits, least, most, remainder});
    if (!is_new) return known->second;
    const std::int64_t unit = power_of_ten(digits - 1);
    std::vector<RuleId> ways;
    for (std::int64_t digit = least / unit; digit <= most / unit; ++digit) {
      const std::int64_t base = digit * unit;
      const RuleId rest = endings(digits - 1, std::max<std::int64_t>(least - base, 0),
                                  std::min(most - base, unit - 1), (remainder + base) % step_);
      const auto letter = static_cast<std::uint8_t>('0' + digit);
      if (rest != Rules::kImpossible)
        ways.push_back(rules_.sequence({rules_.byte_from(letter, letter), rest}));
    }
    RuleId all = rules_.choice(std::move(ways));
    if (digits == decimals_) all = rules_.sequence({rules_.text("."), all});
    return known->second = digits <= decimals_ && first == 0 ? rules_.optional(all) : all;
  }

  Rules& rules_;
  std::int64_t step_;
  int decimals_;
  std::size_t rules_before_;
  std::map<std::tuple<int, std::int64_t, std::int64_t, std::int64_t>, RuleId> known_;
};

}  // namespace

Result<RuleId> multiples_in(Rules& rules, const NumberRange& range, double step, bool with_fractions) {
  const auto unsupported = [&] {
    return error(StatusCode::kUnsupported, "the schema's 'multipleOf' {} is not supported in so wide a range",
                 step);
  };
  const std::int64_t largest = power_of_ten(kMostDigits) - 1;
  int decimals = 0;
  const auto value_of = [&](std::int64_t units) {
    return static_cast<double>(units) / static_cast<double>(power_of_ten(decimals));
  };
  const auto units_of = [&](Exact value) {
    return static_cast<std::int64_t>(
        std::round(std::clamp<Exact>(value * power_of_ten(decimals), -largest, largest)));
  };
  while (decimals < kMostDigits - 1 && value_of(units_of(step)) != step) ++decimals;
  std::int64_t units = units_of(step);
  if (value_of(units) != step) return unsupported();
  if (!with_fractions) units /= std::gcd(units, power_of_ten(std::exchange(decimals, 0)));

  std::int64_t least = units_of(range.min);
  std::int64_t most = units_of(range.max);
  if (!range.holds(value_of(least))) ++least;
  if (!range.holds(value_of(most))) --most;
  Multiples multiples(rules, units, decimals);
  const RuleId negative = multiples.magnitudes(std::max<std::int64_t>(-most, 1), -least);
  RuleId all = rules.choice({multiples.magnitudes(least, most), rules.sequence({rules.text("-"), negative})});
  if (with_fractions && decimals == 0) all = rules.sequence({all, rules.optional(rules.text(".0"))});
  return multiples.is_too_large() ? Result<RuleId>(unsupported()) : all;
}

}  // namespace keel::grammar
