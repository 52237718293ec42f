#pragma once

#include "grammar/json_syntax.h"

namespace keel::grammar {

/// The characters of strings in which a regular expression of ECMAScript finds a match. Its repeats are
/// narrowed until the strings have a length within the bounds. If that cannot be done, or it has what a
/// grammar cannot express, such as a look-ahead, it fails with kUnsupported.
Result<RuleId> strings_matching(JsonSyntax& syntax, std::string_view pattern, std::int32_t min_length,
                                std::int32_t max_length);

/// For one of JSON Schema's formats; empty if Keel has none.
std::string_view pattern_of_format(std::string_view format);

}  // namespace keel::grammar
