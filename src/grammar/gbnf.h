#pragma once

#include "grammar/rules.h"

namespace keel::grammar {

/// Adds a grammar in llama.cpp's GBNF, and returns its rule `root`. A failure names the line.
Result<RuleId> add_gbnf(Rules& rules, std::string_view source);

}  // namespace keel::grammar
