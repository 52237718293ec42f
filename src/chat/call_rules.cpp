#include "chat/call_rules.h"

#include "chat/markup.h"

namespace keel::chat {

using grammar::Event;

RuleId CallRules::object(std::span<const ToolRules> tools, bool follows_cut, bool cuts) {
  grammar::JsonSyntax& json = markup_.json;
  const auto key = [&](std::vector<std::string_view> names) {
    return rules_.sequence({json.string_among(std::move(names)), json.colon});
  };
  const RuleId name_key = key({format_.name_key, "name"});
  const RuleId arguments_key = json.string_among({format_.arguments_key, "arguments", "parameters"});
  const RuleId id = format_.id_key.empty()
                        ? Rules::kImpossible
                        : rules_.sequence({key({format_.id_key}), json.any_string({0, 64})});
  const RuleId type = rules_.sequence({key({"type"}), json.string_among({"function"})});
  const RuleId cut = cuts ? Rules::kCut : Rules::kEmptyText;

  const RuleId name_first = rules_.choice({});
  const RuleId arguments_first = rules_.choice({});
  std::map<RuleId, RuleId> names_after;
  for (const auto& [tool, event, loose, exact] : tools) {
    const RuleId name = rules_.sequence({json.string_among({tool->name}), event});
    const RuleId arguments = rules_.sequence({json.comma, arguments_key, cut, json.colon,
                                              follows_cut || cuts ? rules_.checked(exact, loose) : exact});
    const bool needs_none = follows_cut && exact == loose;
    rules_.extend(
        name_first,
        rules_.sequence({name, rules_.choice({arguments, needs_none ? rules_.event(Event::Kind::kJson, "{}")
                                                                    : Rules::kImpossible})}));
    const auto [names, is_new] = names_after.try_emplace(exact, rules_.choice({}));
    if (is_new) rules_.extend(arguments_first, rules_.sequence({exact, json.comma, name_key, names->second}));
    rules_.extend(names->second, rules_.sequence({name, cut}));
  }
  return rules_.sequence({rules_.text("{"), markup_.gap,
                          rules_.optional(rules_.sequence({rules_.choice({id, type}), json.comma})),
                          rules_.choice({rules_.sequence({name_key, name_first}),
                                         rules_.sequence({arguments_key, json.colon, arguments_first})}),
                          rules_.optional(rules_.sequence({json.comma, id})), markup_.gap, rules_.text("}"),
                          rules_.event(Event::Kind::kCallEnd)});
}

RuleId CallRules::call(std::span<const ToolRules> tools, bool follows_cut) {
  if (format_.arguments == CallFormat::Arguments::kInObject)
    return rules_.sequence({markup_.gap, object(tools, follows_cut, !follows_cut)});
  const RuleId all = rules_.choice({});
  for (const auto& [tool, event, loose, exact] : tools) {
    const RuleId middle = rules_.choice({});
    for (const std::string& markup : format_.after_name) {
      const RuleId before = starts_with_tag(markup) || markup.starts_with(' ') || markup.starts_with('\n')
                                ? markup_.gap
                                : Rules::kEmptyText;
      const bool cuts = !follows_cut;
      rules_.extend(middle, rules_.sequence({is_blank(markup) ? Rules::kEmptyText : before,
                                             cuts ? markup_.cutting(markup, tool->name)
                                                  : markup_.plain(markup, tool->name)}));
    }
    const bool is_json = format_.arguments == CallFormat::Arguments::kJson;
    rules_.extend(all, rules_.sequence({rules_.text(tool->name), middle, event, markup_.gap,
                                        is_json ? rules_.checked(exact, loose) : exact}));
  }
  return rules_.sequence({all, rules_.event(Event::Kind::kCallEnd)});
}

Result<std::vector<CallRules::ToolRules>> CallRules::of_tools(std::span<const Tool* const> tools,
                                                              bool enforces_all, bool in_json) {
  std::vector<ToolRules> all;
  for (const Tool* tool : tools) {
    KEEL_ASSIGN(const RuleId loose, in_json ? arguments_.any_json() : arguments_.loose(*tool));
    Result<RuleId> exact = loose;
    if (tool->is_strict || enforces_all)
      exact = in_json ? arguments_.exact_json(*tool) : arguments_.exact(*tool);
    const StatusCode code = exact.status().code();
    if (!exact.ok() &&
        (tool->is_strict || code == StatusCode::kOutOfMemory || code == StatusCode::kOutOfRange))
      return exact.status();
    all.push_back({tool, rules_.event(Event::Kind::kCall, tool->name), loose, exact.ok() ? *exact : loose});
  }
  return all;
}

}  // namespace keel::chat
