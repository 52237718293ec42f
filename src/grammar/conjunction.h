#pragma once

#include <optional>
#include <set>
#include <span>

#include "base/json.h"
#include "grammar/json_syntax.h"
#include "grammar/numbers.h"

namespace keel::grammar {

struct Subschema {
  Json json;
  Json root;  ///< Where its references start.

  Subschema inner(const Json& part) const { return {part, part["$id"].string() ? part : root}; }
};

/// JSON's types, as bits.
enum Types : std::uint8_t {
  kNull = 1,
  kBoolean = 2,
  kInteger = 4,
  kFraction = 8,
  kString = 16,
  kArray = 32,
  kObject = 64,
  kAnyType = 127,
};

/// Refuses a schema that would take too long or too much memory.
class Budget {
 public:
  Status spend(std::size_t steps);

  std::set<const void*> checked;  ///< Schemas whose keywords are known and well-formed.

 private:
  std::size_t spent_ = 0;
};

/// Schemas that one value must all satisfy, with `$ref` and `allOf` followed, and what they ask between them.
class Conjunction {
 public:
  /// An `anyOf` or a `oneOf`.
  struct Disjunction {
    std::vector<Subschema> branches;
    bool is_exclusive;
  };

  Status add(const Subschema& schema, Budget& budget);

  /// What applies to one member or item. No name stands for the members that no schema lists.
  std::vector<Subschema> of_member(std::optional<std::string_view> name) const;
  std::vector<std::vector<Subschema>> of_listed_items() const;
  std::vector<Subschema> of_other_items() const;
  /// The value of a keyword in each schema that has it.
  std::vector<Subschema> all(std::string_view keyword) const;
  std::size_t size() const { return parts_.size(); }
  /// A schema that only describes properties is meant for an object, and so on.
  unsigned meant_types() const { return types == kAnyType && described_types != 0 ? described_types : types; }

  /// Whether it is plain that no value satisfies both.
  Result<bool> excludes(const Conjunction& other, Budget& budget) const;

  std::vector<Disjunction> disjunctions;  ///< Not yet expanded, so the fields below do not reflect them.
  unsigned types = kAnyType;
  unsigned described_types = 0;             ///< Those that some keyword is about.
  std::optional<std::vector<Json>> values;  ///< From `enum` and `const`.
  NumberRange range;
  Bounds length;
  Bounds items;
  Bounds properties;
  bool has_unique_items = false;
  std::set<std::string_view> required;

 private:
  void narrow(const Json& schema);
  void keep_values(std::vector<Json> listed);
  bool has_other_values_than(const Conjunction& other) const;

  std::vector<Subschema> parts_;
};

/// The same for equal numbers, strings, booleans and nulls.
std::string spelling_of(const Json& value);
unsigned type_of(const Json& value);
std::optional<Exact> exact_value(const Json& value);

}  // namespace keel::grammar
