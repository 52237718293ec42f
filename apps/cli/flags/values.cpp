#include "cli/flags/values.h"

#include <algorithm>

#include "base/errors.h"
#include "base/strings.h"

namespace keel::cli {
namespace {

constexpr std::size_t kMaxSweep = 4096;

/// As C's parsers, which llama.cpp uses, take a number.
std::string_view bare_number(std::string_view text) {
  text = trim(text);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  return text;
}

Status append_range(std::string_view text, std::int32_t min, std::int32_t max,
                    std::vector<std::int32_t>& values) {
  const std::size_t dash = text.find('-', 1);
  KEEL_ASSIGN(const std::int32_t first, parse_integer(text.substr(0, dash), min, max));
  std::int32_t last = first;
  std::int32_t step = 1;
  std::int32_t factor = 1;
  if (dash != std::string_view::npos) {
    const std::string_view rest = text.substr(dash + 1);
    const std::size_t sign = rest.find_first_of("+*");
    KEEL_ASSIGN(last, parse_integer(rest.substr(0, sign), first, max));
    if (sign != std::string_view::npos && rest[sign] == '+') {
      KEEL_ASSIGN(step, parse_integer(rest.substr(sign + 1), 1));
    } else if (sign != std::string_view::npos) {
      KEEL_ASSIGN(factor, parse_integer(rest.substr(sign + 1), 2));
      step = 0;
      if (first < 1) return wrong_value(text, "a range that grows");
    }
  }
  for (std::int64_t value = first; value <= last; value = value * factor + step) {
    if (values.size() == kMaxSweep)
      return wrong_value(text, fmt::format("a list of at most {} values", kMaxSweep));
    values.push_back(static_cast<std::int32_t>(value));
  }
  return {};
}

}  // namespace

Status wrong_value(std::string_view value, std::string_view expected) {
  return error(StatusCode::kInvalidArgument, "'{}' is not {}", printable(value), expected);
}

Result<std::int32_t> parse_integer(std::string_view text, std::int32_t min, std::int32_t max) {
  const std::optional<std::int32_t> value = parse_number<std::int32_t>(bare_number(text));
  if (value && *value >= min && *value <= max) return *value;
  return wrong_value(text, fmt::format("a whole number from {} to {}", min, max));
}

Result<float> parse_real(std::string_view text, float min, float max) {
  const std::optional<float> value = parse_number<float>(bare_number(text));
  if (value && *value >= min && *value <= max) return *value;
  if (max < std::numeric_limits<float>::max()) {
    return wrong_value(text, fmt::format("a number from {} to {}", min, max));
  }
  const bool has_min = min > std::numeric_limits<float>::lowest();
  return wrong_value(text, has_min ? fmt::format("a finite number of at least {}", min) : "a finite number");
}

Result<std::size_t> parse_choice(std::string_view text, const std::vector<std::string_view>& choices) {
  const auto found = std::find(choices.begin(), choices.end(), ascii_lower(text));
  if (found == choices.end()) return wrong_value(text, "one of " + join(choices, ", "));
  return static_cast<std::size_t>(found - choices.begin());
}

Result<std::vector<std::int32_t>> parse_sweep(std::string_view text, std::int32_t min, std::int32_t max) {
  std::vector<std::int32_t> values;
  for (const std::string_view range : split(text, ',')) KEEL_TRY(append_range(trim(range), min, max, values));
  return values;
}

Setter into_text(std::string& target) {
  return [&target](std::string_view text) {
    target = text;
    return text.empty() ? Status(StatusCode::kInvalidArgument, "the value is empty") : Status();
  };
}

Setter into_sweep(std::vector<std::int32_t>& target, std::int32_t min, std::int32_t max) {
  return [&target, min, max](std::string_view text) -> Status {
    KEEL_ASSIGN(const std::vector<std::int32_t> values, parse_sweep(text, min, max));
    target.insert(target.end(), values.begin(), values.end());
    return {};
  };
}

void require(CommandLine& line, const std::string& value, std::string_view option) {
  line.add_check([&value, option] {
    return value.empty() ? error(StatusCode::kInvalidArgument, "{} is required", option) : Status();
  });
}

}  // namespace keel::cli
