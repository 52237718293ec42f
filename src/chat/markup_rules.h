#pragma once

#include <map>

#include "grammar/json_syntax.h"
#include "tokenizer/tokenizer.h"

namespace keel::chat {

using grammar::Label;
using grammar::RuleId;
using grammar::Rules;

/// Makes grammar rules of markup. White space is optional wherever models vary in it.
class MarkupRules {
 public:
  MarkupRules(Rules& grammar, const text::Tokenizer& tokenizer);

  /// `name` fills the hole for a tool's name.
  RuleId plain(std::string_view markup, std::string_view name = {});
  /// Markup that ends free text. If it starts with a tag that is a token, only that token counts. It has a
  /// cut after that tag or else, if `always_cuts`, at its end.
  RuleId guard(std::string_view markup, bool always_cuts = true);
  /// Markup with a cut as in a guard, but in any spelling.
  RuleId cutting(std::string_view markup, std::string_view name = {}) {
    return build(markup, name, Cut::kEarly, false);
  }
  /// Markup with a cut at its end.
  RuleId settling(std::string_view markup) { return build(markup, {}, Cut::kAtEnd, false); }
  /// Any start of the markup of at least one atom, or all of it and then `next`. It may have a cut after a
  /// first tag.
  RuleId start_of(std::string_view markup, bool cuts, RuleId next = Rules::kEmptyText);

  /// Any text.
  RuleId free_text(Label label);
  RuleId detour(RuleId next) { return rules.sequence({Rules::kDetour, next}); }

  Rules& rules;
  grammar::JsonSyntax json;
  RuleId gap;         ///< Some white space, or none.
  RuleId any_space;   ///< Any amount of it, for where free text could have it too.
  RuleId line_break;  ///< The same, but only from a line break on.

 private:
  enum class Cut : std::uint8_t { kNone, kAfterTag, kEarly, kAtEnd };

  RuleId build(std::string_view markup, std::string_view name, Cut cut, bool needs_token);
  RuleId atom(std::string_view text, std::string_view name, bool needs_token);
  RuleId gap_between(std::string_view first, std::string_view second) const;

  const text::Tokenizer& tokenizer_;
  std::map<std::string, bool, std::less<>> is_token_;
  RuleId word_;
};

}  // namespace keel::chat
