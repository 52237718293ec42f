#pragma once

#include <functional>

#include "grammar/conjunction.h"
#include "grammar/json_syntax.h"

namespace keel::grammar {

/// How a call's arguments are written, if that is not as an object of the dialect.
struct ArgumentSyntax {
  /// For the arguments that are strings. It may be the syntax of all other values.
  JsonSyntax& strings;
  /// One argument, from the rules for its value if that is a string and if it is not. Without a name, it is
  /// any argument that the schema does not list.
  std::function<RuleId(std::optional<std::string_view> name, RuleId string, RuleId other)> argument;
  RuleId separator;
};

struct SchemaOptions {
  unsigned types = kAnyType;
  /// Whether a keyword that cannot be enforced is left out. Otherwise it fails with kUnsupported.
  bool is_lenient = false;
  const ArgumentSyntax* arguments = nullptr;  ///< For the outermost object.
};

/// The rule for values that validate against a JSON schema: not all of them, but no others.
Result<RuleId> add_schema(JsonSyntax& syntax, const Json& schema, Budget& budget,
                          const SchemaOptions& options = {});

/// The types that a value of the schema may have, as far as Keel can tell.
Result<unsigned> types_of_schema(const Json& schema);
/// The types that each property of an object's schema may have. It leaves out what it cannot tell.
Result<std::map<std::string, unsigned>> types_of_properties(const Json& schema);

}  // namespace keel::grammar
