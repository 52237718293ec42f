#pragma once

#include "chat/format.h"
#include "chat/markup_rules.h"
#include "grammar/schema.h"
#include "keel/engine/chat.h"

namespace keel::chat {

/// The rules for the arguments of calls. A transducer makes a JSON object of them, whatever their format.
class ArgumentRules {
 public:
  /// All three must outlive it.
  ArgumentRules(MarkupRules& markup, const CallFormat& format, grammar::Budget& budget);

  /// Any arguments. Where a format does not show the type of a value, the tool's schema says it.
  Result<RuleId> loose(const Tool& tool);
  /// Arguments that follow the tool's schema.
  Result<RuleId> exact(const Tool& tool);

  // The same in JSON, whatever the format.
  Result<RuleId> any_json();
  Result<RuleId> exact_json(const Tool& tool) { return follow(tool, json_, nullptr); }

 private:
  Result<RuleId> follow(const Tool& tool, grammar::JsonSyntax& syntax,
                        const grammar::ArgumentSyntax* arguments);
  Result<RuleId> any_value(grammar::JsonSyntax& syntax, unsigned types);
  RuleId json_text(std::string_view text) { return rules_.event(grammar::Event::Kind::kJson, text); }
  RuleId key(std::optional<std::string_view> name);
  RuleId argument(std::optional<std::string_view> name, RuleId string, RuleId other);
  /// If the format pads its values, a string may hold the end marker in the middle of a line.
  RuleId value_end(std::string_view end);
  RuleId listed(RuleId item, std::string_view brackets);
  Result<RuleId> typed_argument(std::optional<std::string_view> name, unsigned types);
  Result<RuleId> nested_value(const Json& schema, unsigned types, int depth);
  Result<RuleId> nested_members(const Json& schema, int depth);

  MarkupRules& markup_;
  Rules& rules_;
  const CallFormat& format_;
  grammar::Budget& budget_;
  grammar::JsonSyntax json_;
  std::optional<grammar::JsonSyntax> values_;  ///< In the format's dialect, unless that is JSON.
  std::optional<grammar::JsonSyntax> raw_;
  RuleId separator_;
  std::map<std::pair<grammar::JsonSyntax*, unsigned>, RuleId> any_values_;
};

}  // namespace keel::chat
