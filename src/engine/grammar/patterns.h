#pragma once

#include "engine/grammar/json_syntax.h"

namespace keel::grammar {

/// The characters of a string, and bounds on their number.
struct Characters {
  RuleId rule = Rules::kEmptyText;
  std::int64_t fewest = 0;
  std::int64_t most = 0;  ///< At most kUnbounded.
};

/// The strings in which a regular expression of ECMAScript finds a match. What a grammar cannot express, such
/// as a look-ahead, fails with kUnsupported.
Result<Characters> strings_matching(JsonSyntax& syntax, std::string_view pattern);

/// For one of JSON Schema's formats; empty if Keel has none.
std::string_view pattern_of_format(std::string_view format);

}  // namespace keel::grammar
