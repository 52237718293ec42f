#pragma once

#include "grammar/conjunction.h"

namespace keel::grammar {

/// Fails, naming it, for a keyword that is unsupported or malformed, here or in a schema that applies to the
/// same value. Also fails if those lead in a circle.
Status check_keywords(const Subschema& schema, Budget& budget);

/// A copy without the keywords that `check_keywords` would refuse.
Result<Json> without_unsupported_keywords(const Json& schema);
/// Whether it is `true` or `{}`. zod writes "no value" as `not` of that.
bool takes_everything(const Json& schema);

/// The types that a keyword asks something of; none for the others.
unsigned types_described_by(std::string_view keyword);
/// Of the value of `type`; none if that is malformed.
unsigned types_named_in(const Json& type);

/// Where its `$ref` leads.
Result<Subschema> follow_reference(const Subschema& schema);

}  // namespace keel::grammar
