#pragma once

#include "chat/argument_rules.h"

namespace keel::chat {

/// The rules for one call, without the markup before and after it.
class CallRules {
 public:
  struct ToolRules {
    const Tool* tool;
    RuleId name;   ///< The event.
    RuleId loose;  ///< Of the arguments, like `exact`.
    RuleId exact;  ///< It is `loose` unless the schema is enforced.
  };

  /// All three must outlive it.
  CallRules(MarkupRules& markup, const CallFormat& format, grammar::Budget& budget)
      : markup_(markup), rules_(markup.rules), format_(format), arguments_(markup, format, budget) {}

  /// The arguments are in the format's form, or else in JSON. A strict tool's schema is always enforced.
  Result<std::vector<ToolRules>> of_tools(std::span<const Tool* const> tools, bool enforces_all,
                                          bool in_json);
  /// A call of any of the tools. Unless it follows a cut, it has one after the name.
  RuleId call(std::span<const ToolRules> tools, bool follows_cut);
  /// {"name": NAME, "arguments": ARGUMENTS}, in either order. If it `cuts`, it is a call once it names a
  /// tool.
  RuleId object(std::span<const ToolRules> tools, bool follows_cut, bool cuts);

 private:
  MarkupRules& markup_;
  Rules& rules_;
  const CallFormat& format_;
  ArgumentRules arguments_;
};

}  // namespace keel::chat
