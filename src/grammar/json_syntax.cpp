// json_strings.cpp has the part that is about strings.

#include "grammar/json_syntax.h"

#include <algorithm>

namespace keel::grammar {

JsonSyntax::JsonSyntax(Rules& grammar, const Dialect& given)
    : rules(grammar), dialect(given), hex_(rules.one_of("0123456789abcdefABCDEF")) {
  constexpr std::int32_t kMostBlanks = 4;
  constexpr std::int32_t kMostTabs = 12;
  constexpr std::int32_t kDeepestIndent = 64;
  const RuleId blanks = rules.repeat(rules.text(" "), 0, kMostBlanks);
  const RuleId line_break = rules.sequence({rules.optional(rules.text("\r")), rules.text("\n")});
  const RuleId indent = rules.choice(
      {rules.repeat(rules.text(" "), 0, kDeepestIndent), rules.repeat(rules.text("\t"), 1, kMostTabs)});
  const RuleId new_line = rules.sequence({rules.repeat(line_break, 1, 2), indent});
  space = rules.sequence({blanks, rules.optional(new_line)});
  comma = rules.sequence({space, rules.text(","), space});
  colon = rules.sequence({blanks, rules.text(":"), space});

  // A surrogate may only come in a pair.
  const auto digits = [&](std::string_view first, std::string_view second, std::string_view third) {
    const auto among = [&](std::string_view some) { return some.empty() ? hex_ : rules.one_of(some); };
    return rules.sequence({among(first), among(second), among(third), hex_});
  };
  const RuleId pair =
      rules.sequence({digits("dD", "89abAB", ""), rules.text("\\u"), digits("dD", "cdefCDEF", "")});
  any_wide_escape_ = rules.sequence(
      {rules.text("u"),
       rules.choice({digits("0", "0", "89abcdefABCDEF"), digits("0", "123456789abcdefABCDEF", ""),
                     digits("123456789abcefABCEF", "", ""), digits("dD", "01234567", ""), pair})});

  using enum Dialect::Kind;
  if (dialect.kind == kJson || dialect.kind == kPython) add_quoting('"', rules.text("\""), rules.text("\""));
  const RuleId quote = rewritten(dialect.kind == kPython ? rules.text("'") : dialect.quote, "\"");
  if (dialect.kind == kPython) add_quoting('\'', quote, quote);
  if (dialect.kind == kBareKeys) add_quoting(0, quote, rules.sequence({quote, Rules::kCut}));
  // The caller closes a raw string, after its end marker.
  if (dialect.kind == kRaw) add_quoting(0, quote, Rules::kEmptyText);
}

RuleId JsonSyntax::rewritten(RuleId written, std::string_view json) {
  return rules.sequence({rules.labelled(Label::kMarkup, written), rules.event(Event::Kind::kJson, json)});
}

RuleId JsonSyntax::keyword(std::string_view word) {
  if (dialect.kind == Dialect::Kind::kJson) return rules.text(word);
  const std::string_view in_python = word == "true" ? "True" : word == "false" ? "False" : "None";
  return rules.choice({rules.text(word), rewritten(rules.text(in_python), word)});
}

RuleId JsonSyntax::constant(const Json& value) {
  if (value.string()) return string_among({*value.string()});
  if (value.real()) return rules.text(value.text());
  if (value.is_array()) {
    std::vector<RuleId> items;
    for (const Json& item : value.elements()) items.push_back(constant(item));
    const auto count = static_cast<std::int32_t>(items.size());
    return array(items, Rules::kImpossible, {count, count});
  }
  if (!value.is_object()) return keyword(value.text());
  std::vector<Member> members;
  for (const auto& [key, member] : value.members()) members.push_back({key, constant(member)});
  return object(members);
}

RuleId JsonSyntax::name(std::string_view text) {
  const RuleId quoted = string_among({text});
  if (dialect.kind != Dialect::Kind::kBareKeys) return quoted;
  return rules.choice({rewritten(rules.text(text), json_string(text)), quoted});
}

RuleId JsonSyntax::any_bare_name() {
  if (dialect.kind != Dialect::Kind::kBareKeys) return Rules::kImpossible;
  constexpr std::int32_t kLongest = 256;
  const RuleId quote = rules.event(Event::Kind::kJson, "\"");
  const RuleId letters =
      rules.sequence({rules.none_of(":,{}[]<\n\r\t "), rules.repeat(rules.none_of(":,{}<\n"), 0, kLongest)});
  return rules.sequence({quote, rules.labelled(Label::kString, letters), quote});
}

RuleId JsonSyntax::bracketed(std::string_view brackets, RuleId inside, bool is_unique) {
  const RuleId rest = rules.sequence({space, inside, rules.text(brackets.substr(1))});
  return rules.sequence(
      {rules.text(brackets.substr(0, 1)), is_unique ? rules.choice({rest, Rules::kUnique}) : rest});
}

RuleId JsonSyntax::array(std::span<const RuleId> first, RuleId rest, Bounds count, bool is_unique) {
  const auto [min, max] = count;
  if (min > max) return Rules::kImpossible;
  if (first.empty()) first = {&rest, 1};
  const auto listed = static_cast<std::int32_t>(std::min<std::int64_t>(std::ssize(first), max));
  RuleId items = rules.repeat(rules.sequence({comma, rest}), std::max(min - listed, 0),
                              max == kUnbounded ? max : max - listed);
  if (max == 0) items = Rules::kEmptyText;
  for (std::int32_t i = listed - 1; i >= 0; --i) {
    items = i == 0 ? rules.sequence({first[i], items, space}) : rules.sequence({comma, first[i], items});
    if (i >= min) items = rules.optional(items);
  }
  return bracketed("[]", items, is_unique);
}

RuleId JsonSyntax::array_of_distinct(std::span<const RuleId> items, Bounds count) {
  const RuleId some = rules.set({}, items, Rules::kImpossible, comma, std::max(count.min, 1), count.max);
  const RuleId inside = rules.sequence({some, space});
  return bracketed("[]", count.min == 0 ? rules.optional(inside) : inside);
}

RuleId JsonSyntax::object(std::span<const Member> members, RuleId other_name, RuleId other_value,
                          Bounds count, bool is_unique) {
  const RuleId other = rules.sequence({other_name, colon, other_value});
  if (!dialect.takes_any_order && count.min == 0 && count.max == kUnbounded) {
    // The members from some place on: when one has been written already, and when none has.
    RuleId later = rules.sequence({rules.repeat(rules.sequence({comma, other}), 0), space});
    RuleId opening = rules.optional(rules.sequence({other, later}));
    for (std::size_t i = members.size(); i-- > 0;) {
      const Member& member = members[i];
      const RuleId whole = rules.sequence({name(member.name), colon, member.value, later});
      opening = member.is_required ? whole : rules.choice({whole, opening});
      later = member.is_required ? rules.sequence({comma, whole})
                                 : rules.choice({rules.sequence({comma, whole}), later});
    }
    return bracketed("{}", opening);
  }
  // White space belongs to the member before it, so that the set can take a detour after it.
  std::vector<RuleId> required;
  std::vector<RuleId> optional;
  for (const Member& member : members)
    (member.is_required ? required : optional)
        .push_back(rules.sequence({name(member.name), colon, member.value, space}));
  const RuleId separator = rules.sequence({rules.text(","), space});
  return bracketed(
      "{}", rules.set(required, optional, rules.sequence({other, space}), separator, count.min, count.max),
      is_unique);
}

}  // namespace keel::grammar
