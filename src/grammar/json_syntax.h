#pragma once

#include <map>
#include <optional>
#include <span>
#include <utility>

#include "grammar/rules.h"

namespace keel::grammar {

/// Ranges of code points, each with its first and its last, in any order.
using CharacterSet = std::vector<std::pair<char32_t, char32_t>>;

CharacterSet complement(CharacterSet set);

/// The rules for the pieces of a JSON text.
class JsonSyntax {
 public:
  struct Member {
    std::string_view name;
    RuleId value;
    bool is_required = true;
  };

  explicit JsonSyntax(Rules& grammar);

  /// One of the characters, as a string holds it.
  RuleId character(const CharacterSet& set);
  RuleId quoted(RuleId characters) { return rules.sequence({quote_, characters, quote_}); }
  /// Any string but these.
  RuleId string_except(std::vector<std::string_view> names);
  /// The items start with `first`, and any more are `rest`.
  RuleId array(std::span<const RuleId> first, RuleId rest, std::int32_t min, std::int32_t max);
  /// The members come in this order, and are followed by any number of others.
  RuleId object(std::span<const Member> members, RuleId other_name = Rules::kImpossible,
                RuleId other_value = Rules::kImpossible);

  Rules& rules;
  RuleId space;  ///< Bounded, so that a model cannot get lost in it.
  RuleId any_character;

 private:
  void add_utf8(char32_t first, char32_t last, std::vector<RuleId>& out);

  RuleId quote_;
  RuleId comma_;
  RuleId colon_;
  std::map<CharacterSet, RuleId> characters_;
};

}  // namespace keel::grammar
