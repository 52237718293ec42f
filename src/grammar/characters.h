#pragma once

#include <utility>
#include <vector>

#include "grammar/rules.h"

namespace keel::grammar {

inline constexpr char32_t kLastCodePoint = 0x10FFFF;

/// Ranges of code points, each with its first and its last, in any order.
using CharacterSet = std::vector<std::pair<char32_t, char32_t>>;

/// Its ranges are sorted, and do not touch.
CharacterSet complement(CharacterSet set);

/// One of the characters, in UTF-8.
RuleId utf8_character(Rules& rules, const CharacterSet& set);

}  // namespace keel::grammar
