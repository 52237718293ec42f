#include "grammar/numbers.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "base/strings.h"

namespace keel::grammar {
namespace {

constexpr std::size_t kWholeDigits = 20;
constexpr std::int32_t kUnboundedDigits = 80;
constexpr int kDigitsOfADouble = 15;

/// digits / 10^decimals
struct Decimal {
  Exact digits;
  int decimals = 0;

  Decimal negated() const { return {-digits, decimals}; }
  std::uint64_t magnitude() const { return static_cast<std::uint64_t>(std::abs(digits)); }
  double rounded() const {
    return parse_number<double>(fmt::format("{}{}e-{}", digits < 0 ? "-" : "", magnitude(), decimals))
        .value_or(0);
  }
  /// With kWholeDigits before a point that is left out. A negative number gives zeros.
  std::string padded(int all_decimals) const {
    return fmt::format("{:0{}}", digits < 0 ? 0 : magnitude(), kWholeDigits + decimals) +
           std::string(static_cast<std::size_t>(all_decimals - decimals), '0');
  }
};

Decimal least_integer(Exact bound, bool excludes) {
  const Exact least = excludes ? std::floor(bound) + 1 : std::ceil(bound);
  return {std::clamp(least, -kLargestExact, kLargestExact + 1)};
}

/// With so few digits that a double tells it from its neighbours. A bound of 0 is as fine as the other one.
Decimal least_number(Exact bound, bool excludes, Exact other_bound) {
  constexpr int kMostDecimals = 40;
  const auto near = static_cast<double>(bound);
  if (std::abs(near) >= 1e15) {
    const double inward = std::nextafter(near, std::numeric_limits<double>::infinity());
    return least_integer(std::isinf(near) || (near == bound && !excludes) ? near : inward, false);
  }
  const Exact size = near != 0 ? std::abs(bound) : std::min<Exact>(std::abs(other_bound), 0.1);
  const int whole_digits = size == 0 ? 0 : static_cast<int>(std::floor(std::log10(size))) + 1;
  const int decimals = std::clamp(kDigitsOfADouble - whole_digits, 0, kMostDecimals);
  std::string digits = fmt::format("{:.{}f}", near, decimals);
  std::erase(digits, '.');
  Decimal least{static_cast<Exact>(parse_number<std::int64_t>(digits).value_or(0)), decimals};
  if (least.rounded() < near || (excludes && least.rounded() == near)) ++least.digits;
  return least;
}

/// The numbers from one padded text to another that have the same count of digits before the point.
class DigitRange {
 public:
  DigitRange(Rules& rules, std::string_view low, std::string_view high, std::size_t point)
      : rules_(rules), low_(low), high_(high), point_(point) {}

  /// The digits from `at` on, where those before have been the same as those of a bound, or not.
  RuleId from(std::size_t at, bool on_low, bool on_high) {
    if (at == low_.size()) return Rules::kEmptyText;
    const auto [known, is_new] = known_.try_emplace({at, on_low, on_high});
    if (!is_new) return known->second;
    const char least = on_low ? low_[at] : '0';
    const char most = on_high ? high_[at] : '9';
    const auto digits = [&](char first, char last) {
      return rules_.sequence(
          {rules_.byte_from(first, last), from(at + 1, on_low && first == least, on_high && last == most)});
    };
    RuleId rule = rules_.choice({digits(least, least)});
    if (most > least) rules_.extend(rule, digits(most, most));
    if (most > least + 1)
      rules_.extend(rule, digits(static_cast<char>(least + 1), static_cast<char>(most - 1)));
    if (at == point_) rule = rules_.sequence({rules_.text("."), rule});
    const bool zeros_will_do = !on_low || low_.find_first_not_of('0', at) == std::string_view::npos;
    return known->second = at >= point_ && zeros_will_do ? rules_.optional(rule) : rule;
  }

 private:
  Rules& rules_;
  std::string_view low_;
  std::string_view high_;
  std::size_t point_;
  std::map<std::tuple<std::size_t, bool, bool>, RuleId> known_;
};

/// The part of the range that is not negative.
RuleId magnitudes(Rules& rules, Decimal min, Decimal max, int decimals) {
  if (max.digits < 0 || min.digits > kLargestExact) return Rules::kImpossible;
  const std::string least = min.padded(decimals);
  const std::string most = max.padded(decimals);
  const RuleId all = rules.choice({});
  for (std::size_t length = 1; length <= kWholeDigits; ++length) {
    const std::size_t skipped = kWholeDigits - length;
    std::string low(least.size(), '0');
    if (length > 1) low[skipped] = '1';
    std::string high = std::string(skipped, '0') + std::string(least.size() - skipped, '9');
    low = std::max(low, least);
    high = std::min(high, most);
    if (low > high) continue;
    DigitRange range(rules, std::string_view(low).substr(skipped), std::string_view(high).substr(skipped),
                     length);
    rules.extend(all, range.from(0, true, true));
  }
  return all;
}

RuleId decimals_between(Rules& rules, Decimal min, Decimal max, int decimals) {
  const Decimal least_negative = max.digits < 0 ? max.negated() : Decimal{1, decimals};
  return rules.choice(
      {magnitudes(rules, min, max, decimals),
       rules.sequence({rules.text("-"), magnitudes(rules, least_negative, min.negated(), decimals)})});
}

RuleId any_integer(Rules& rules) {
  const RuleId whole = rules.sequence(
      {rules.byte_from('1', '9'), rules.repeat(rules.byte_from('0', '9'), 0, kUnboundedDigits - 1)});
  return rules.sequence({rules.optional(rules.text("-")), rules.choice({rules.text("0"), whole})});
}

bool is_unbounded(const NumberRange& range) { return std::isinf(range.min) && std::isinf(range.max); }

}  // namespace

void NumberRange::raise_min(Exact bound, bool excludes) {
  if (bound > min || (bound == min && excludes)) std::tie(min, excludes_min) = std::pair(bound, excludes);
}

void NumberRange::lower_max(Exact bound, bool excludes) {
  if (bound < max || (bound == max && excludes)) std::tie(max, excludes_max) = std::pair(bound, excludes);
}

RuleId integers_in(Rules& rules, const NumberRange& range) {
  if (is_unbounded(range)) return any_integer(rules);
  return decimals_between(rules, least_integer(range.min, range.excludes_min),
                          least_integer(-range.max, range.excludes_max).negated(), 0);
}

RuleId numbers_in(Rules& rules, const NumberRange& range) {
  if (is_unbounded(range)) {
    const RuleId digit = rules.byte_from('0', '9');
    const RuleId fraction = rules.sequence({rules.text("."), rules.repeat(digit, 1, kUnboundedDigits)});
    const RuleId exponent =
        rules.sequence({rules.one_of("eE"), rules.optional(rules.one_of("+-")), rules.repeat(digit, 1, 2)});
    return rules.sequence({any_integer(rules), rules.optional(fraction), rules.optional(exponent)});
  }
  const Decimal min = least_number(range.min, range.excludes_min, range.max);
  const Decimal max = least_number(-range.max, range.excludes_max, range.min).negated();
  return decimals_between(rules, min, max, std::max({min.decimals, max.decimals, kDigitsOfADouble}));
}

}  // namespace keel::grammar
