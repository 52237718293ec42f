#pragma once

#include "grammar/conjunction.h"
#include "grammar/json_syntax.h"

namespace keel::grammar {

/// The rule for values that validate against a JSON schema: not all of them, but no others.
Result<RuleId> add_schema(JsonSyntax& syntax, const Json& schema, Budget& budget, unsigned types = kAnyType);

}  // namespace keel::grammar
