#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cli/flags/command_line.h"
#include "keel/base/status.h"

// Parsers for the values of options. They fail with kInvalidArgument.

namespace keel::cli {

inline constexpr std::int32_t kMaxCount = std::numeric_limits<std::int32_t>::max();

/// "'VALUE' is not EXPECTED".
Status wrong_value(std::string_view value, std::string_view expected);

Result<std::int32_t> parse_integer(std::string_view text, std::int32_t min, std::int32_t max = kMaxCount);
/// Never NaN or infinite.
Result<float> parse_real(std::string_view text, float min, float max);
/// The position of `text` among the choices, in any case.
Result<std::size_t> parse_choice(std::string_view text, const std::vector<std::string_view>& choices);
/// A list of llama-bench: numbers, `FIRST-LAST`, `FIRST-LAST+STEP` and `FIRST-LAST*FACTOR`, with commas.
Result<std::vector<std::int32_t>> parse_sweep(std::string_view text, std::int32_t min, std::int32_t max);

/// Setters that store into a variable, which must outlive them.
Setter into_text(std::string& target);

template <class Target, class Parse>
Setter into(Target& target, Parse parse) {
  return [&target, parse](std::string_view text) -> Status {
    KEEL_ASSIGN(target, parse(text));
    return {};
  };
}

template <class Target>
Setter into_integer(Target& target, std::int32_t min, std::int32_t max = kMaxCount) {
  return [&target, min, max](std::string_view text) -> Status {
    KEEL_ASSIGN(target, parse_integer(text, min, max));
    return {};
  };
}

template <class Target>
Setter into_real(Target& target, float min = std::numeric_limits<float>::lowest(),
                 float max = std::numeric_limits<float>::max()) {
  return [&target, min, max](std::string_view text) -> Status {
    KEEL_ASSIGN(target, parse_real(text, min, max));
    return {};
  };
}

/// Appends, so that the option may be repeated.
Setter into_sweep(std::vector<std::int32_t>& target, std::int32_t min, std::int32_t max = kMaxCount);

/// Fails, naming the option, if `value` is still empty after parsing.
void require(CommandLine& line, const std::string& value, std::string_view option);

}  // namespace keel::cli
