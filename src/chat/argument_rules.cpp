#include "chat/argument_rules.h"

#include "base/errors.h"
#include "chat/markup.h"

namespace keel::chat {
namespace {

using enum CallFormat::Arguments;
using grammar::Dialect;
using grammar::JsonSyntax;
using grammar::kAnyType;
using grammar::kArray;
using grammar::kObject;
using grammar::kString;

constexpr std::int32_t kLongestKey = 256;

Result<Json> parameters_of(const Tool& tool) {
  const std::string_view text =
      tool.parameters.empty() ? std::string_view(R"({"maxProperties": 0})") : tool.parameters;
  return Json::parse_message(text, "a tool's parameters", text.size());
}

}  // namespace

ArgumentRules::ArgumentRules(MarkupRules& markup, const CallFormat& format, grammar::Budget& budget)
    : markup_(markup),
      rules_(markup.rules),
      format_(format),
      budget_(budget),
      json_(rules_, {.takes_any_order = true}),
      separator_(json_text(", ")) {
  if (format.arguments == kInObject || format.arguments == kJson) return;
  if (format.arguments == kBareKeys) {
    values_.emplace(rules_,
                    Dialect{Dialect::Kind::kBareKeys, markup.plain(format.strings.front().start), true});
    return;
  }
  values_.emplace(rules_, Dialect{.kind = Dialect::Kind::kPython, .takes_any_order = true});
  if (format.arguments == kPython) {
    separator_ = rules_.sequence({rules_.labelled(Label::kMarkup, json_.comma), separator_});
  } else {
    raw_.emplace(rules_, Dialect{Dialect::Kind::kRaw});
  }
}

Result<RuleId> ArgumentRules::any_value(JsonSyntax& syntax, unsigned types) {
  if (const auto known = any_values_.find({&syntax, types}); known != any_values_.end()) return known->second;
  KEEL_ASSIGN(const Json anything, Json::parse_message("{}", "", 2));
  KEEL_ASSIGN(const RuleId rule, add_schema(syntax, anything, budget_, {types}));
  return any_values_[{&syntax, types}] = rules_.labelled(Label::kJson, rule);
}

Result<RuleId> ArgumentRules::any_json() { return any_value(json_, kObject); }

Result<RuleId> ArgumentRules::follow(const Tool& tool, JsonSyntax& syntax,
                                     const grammar::ArgumentSyntax* arguments) {
  KEEL_ASSIGN(const Json schema, parameters_of(tool));
  const Result<RuleId> rule = add_schema(syntax, schema, budget_, {kObject, !tool.is_strict, arguments});
  KEEL_TRY(rule.status().within(fmt::format("the tool '{}'", printable(tool.name))));
  return rules_.labelled(
      Label::kJson, arguments == nullptr ? *rule : rules_.sequence({json_text("{"), *rule, json_text("}")}));
}

Result<RuleId> ArgumentRules::exact(const Tool& tool) {
  if (!values_) return exact_json(tool);
  if (format_.arguments == kBareKeys) return follow(tool, *values_, nullptr);
  if (format_.arguments == kNested) {
    return error(StatusCode::kUnsupported,
                 "the tool '{}': Keel cannot enforce a schema in this model's format of calls",
                 printable(tool.name));
  }
  const grammar::ArgumentSyntax syntax{raw_ ? *raw_ : *values_,
                                       [&](std::optional<std::string_view> name, RuleId string,
                                           RuleId other) { return argument(name, string, other); },
                                       separator_};
  return follow(tool, *values_, &syntax);
}

RuleId ArgumentRules::key(std::optional<std::string_view> name) {
  if (name) return rules_.sequence({rules_.text(*name), json_text(json_string(*name) + ": ")});
  const RuleId letter = rules_.none_of(format_.arguments == kPython ? "=,()[]<>\"' \t\r\n" : "<>\"\r\n");
  const RuleId letters =
      rules_.sequence({rules_.none_of("=,()[]<>/\"' \t\r\n"), rules_.repeat(letter, 0, kLongestKey)});
  return rules_.sequence({json_text("\""), rules_.labelled(Label::kString, letters), json_text("\": ")});
}

RuleId ArgumentRules::value_end(std::string_view end) {
  const std::string_view padding = end.substr(0, end.find_first_not_of(" \t\r\n"));
  if (padding.empty()) return markup_.guard(end);
  return rules_.choice({rules_.sequence({rules_.text(padding), markup_.guard(end)}), markup_.plain(end)});
}

/// A listed name has a cut after it, which ends the reading of it as any name.
RuleId ArgumentRules::argument(std::optional<std::string_view> name, RuleId string, RuleId other) {
  const auto as_json = [&](RuleId value) { return rules_.labelled(Label::kJson, value); };
  const RuleId gap = markup_.gap;
  if (format_.arguments == kPython) {
    return rules_.labelled(Label::kMarkup, rules_.sequence({key(name), gap, rules_.text("="), gap,
                                                            as_json(rules_.choice({other, string}))}));
  }
  const bool names_types = format_.other.start != format_.strings.back().start;
  const auto start = [&](std::string_view markup, bool cuts) {
    return cuts ? markup_.settling(markup) : markup_.plain(markup);
  };
  const RuleId values =
      rules_.choice({rules_.sequence({start(format_.other.start, name && !names_types), gap, as_json(other),
                                      gap, markup_.guard(format_.other.end)})});
  for (const CallFormat::Value& form : format_.strings) {
    const std::string_view padding =
        std::string_view(form.start).substr(form.start.find_last_not_of(" \t\r\n") + 1);
    // A wrapped string starts like a plain one, whose cut it must pass too.
    const std::string_view shared = format_.strings.back().start;
    const RuleId wrapping = &form == &format_.strings.back()
                                ? Rules::kEmptyText
                                : markup_.settling(without_start(form.start, shared));
    rules_.extend(values, rules_.sequence({start(shared, name || names_types), wrapping,
                                           rules_.optional(rules_.text(padding)), as_json(string),
                                           value_end(form.end), json_text("\"")}));
  }
  return rules_.labelled(Label::kMarkup,
                         rules_.sequence({markup_.cutting(format_.key_start), key(name), values, gap}));
}

RuleId ArgumentRules::listed(RuleId item, std::string_view brackets) {
  return rules_.sequence({json_text(brackets.substr(0, 1)), rules_.set({}, {}, item, separator_),
                          json_text(brackets.substr(1))});
}

Result<RuleId> ArgumentRules::typed_argument(std::optional<std::string_view> name, unsigned types) {
  const bool takes_strings = (types & kString) != 0;
  KEEL_ASSIGN(const RuleId other,
              any_value(*values_, takes_strings ? types & ~kString : kAnyType & ~kString));
  if (takes_strings) {
    KEEL_ASSIGN(const RuleId string, any_value(raw_ ? *raw_ : *values_, kString));
    return argument(name, string, other);
  }
  // What does not even start like a value of its type stays a string. An array or an object can then stream.
  const RuleId first = rules_.labelled(Label::kString, rules_.none_of("[{< \t\r\n"));
  const RuleId word = rules_.sequence(
      {json_text("\""), rules_.optional(rules_.sequence({first, markup_.free_text(Label::kString)}))});
  return argument(name, word, other);
}

Result<RuleId> ArgumentRules::nested_value(const Json& schema, unsigned types, int depth) {
  constexpr int kDeepest = 6;
  KEEL_TRY(budget_.spend(16));
  const RuleId end = rules_.labelled(
      Label::kMarkup,
      rules_.sequence({markup_.settling(format_.key_start + "</"),
                       rules_.repeat(rules_.none_of("<>\n"), 1, kLongestKey), rules_.text(">")}));
  const RuleId values = rules_.choice({});
  const auto add = [&](RuleId value) { rules_.extend(values, rules_.sequence({value, end})); };
  if (types == kAnyType) {
    const auto [known, is_new] = any_values_.try_emplace({nullptr, types}, values);
    if (!is_new) return known->second;
    add(json_text("\"\""));
  }
  if ((types & kArray) != 0) {
    const Json items = depth < kDeepest && types != kAnyType ? schema["items"] : Json();
    KEEL_ASSIGN(const unsigned item_types, grammar::types_of_schema(items));
    KEEL_ASSIGN(const RuleId item, nested_value(items, item_types, depth + 1));
    add(listed(rules_.sequence({markup_.settling(format_.key_start + "<item>"), item}), "[]"));
  }
  if ((types & kObject) != 0) {
    KEEL_ASSIGN(const RuleId members,
                nested_members(depth < kDeepest && types != kAnyType ? schema : Json(), depth + 1));
    add(members);
  }
  KEEL_ASSIGN(const RuleId scalar, any_value(*values_, types & ~(kString | kArray | kObject)));
  KEEL_ASSIGN(const RuleId string, any_value(*raw_, kString));
  add(scalar);
  rules_.extend(values, rules_.sequence({string, end, json_text("\"")}));
  return values;
}

Result<RuleId> ArgumentRules::nested_members(const Json& schema, int depth) {
  const RuleId members = rules_.choice({});
  KEEL_ASSIGN(const auto types, grammar::types_of_properties(schema));
  for (const auto& [name, own] : types) {
    KEEL_ASSIGN(const RuleId value, nested_value(schema["properties"][name], own, depth));
    rules_.extend(members, rules_.sequence({key(name), rules_.text(">"), Rules::kCut, value}));
  }
  KEEL_ASSIGN(const RuleId any, nested_value({}, kAnyType, depth));
  rules_.extend(members, rules_.sequence({key(std::nullopt), rules_.text(">"),
                                          types.empty() ? Rules::kCut : Rules::kEmptyText, any}));
  return listed(
      rules_.labelled(Label::kMarkup, rules_.sequence({markup_.plain(format_.key_start + "<"), members})),
      "{}");
}

Result<RuleId> ArgumentRules::loose(const Tool& tool) {
  if (!values_) return any_json();
  if (format_.arguments == kBareKeys) return any_value(*values_, kObject);
  KEEL_ASSIGN(const Json schema, parameters_of(tool));
  if (format_.arguments == kNested) return nested_members(schema, 0);
  const RuleId any = rules_.choice({});
  if (format_.arguments == kTagged && format_.other.start == format_.strings.back().start) {
    KEEL_ASSIGN(const auto types, grammar::types_of_properties(schema));
    for (const auto& [name, own] : types) {
      KEEL_TRY(budget_.spend(64));
      KEEL_ASSIGN(const RuleId listed_one, typed_argument(name, own));
      rules_.extend(any, listed_one);
    }
  }
  KEEL_ASSIGN(const RuleId unlisted, typed_argument(std::nullopt, kAnyType));
  rules_.extend(any, unlisted);
  return listed(any, "{}");
}

}  // namespace keel::chat
