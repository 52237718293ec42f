#include "grammar/json_syntax.h"

#include <algorithm>

#include "base/json.h"
#include "base/utf8.h"

namespace keel::grammar {
namespace {

constexpr char32_t kLastCodePoint = 0x10FFFF;

}  // namespace

CharacterSet complement(CharacterSet set) {
  std::ranges::sort(set);
  CharacterSet others;
  char32_t next = 0;
  for (const auto& [first, last] : set) {
    if (first > next) others.emplace_back(next, first - 1);
    next = std::max<char32_t>(next, last + 1);
  }
  if (next <= kLastCodePoint) others.emplace_back(next, kLastCodePoint);
  return others;
}

JsonSyntax::JsonSyntax(Rules& grammar) : rules(grammar), quote_(rules.text("\"")) {
  constexpr std::int32_t kDeepestIndent = 40;
  const RuleId new_line =
      rules.sequence({rules.text("\n"), rules.repeat(rules.one_of(" \t"), 0, kDeepestIndent)});
  space = rules.choice({Rules::kEmptyText, rules.text(" "), new_line});
  comma_ = rules.sequence({rules.text(","), space});
  colon_ = rules.sequence({rules.text(":"), rules.optional(rules.text(" "))});

  // Any \u escape but a surrogate's.
  const RuleId hex = rules.one_of("0123456789abcdefABCDEF");
  const RuleId high_byte = rules.choice({rules.sequence({rules.one_of("0123456789abcefABCEF"), hex}),
                                         rules.sequence({rules.one_of("dD"), rules.byte_from('0', '7')})});
  any_character = rules.choice({character(complement({})), rules.text("\\/"),
                                rules.sequence({rules.text("\\u"), high_byte, hex, hex})});
}

/// Cuts the range until its characters are all combinations of some ranges of bytes.
void JsonSyntax::add_utf8(char32_t first, char32_t last, std::vector<RuleId>& out) {
  const auto cut_after = [&](char32_t border) {
    if (first > border || border >= last) return false;
    add_utf8(first, border, out);
    add_utf8(border + 1, last, out);
    return true;
  };
  if (cut_after(0x7FF) || cut_after(0xD7FF) || cut_after(0xDFFF) || cut_after(0xFFFF)) return;
  if (first >= 0xD800 && first <= 0xDFFF) return;
  for (const char32_t tail : {0x3FU, 0xFFFU, 0x3FFFFU}) {
    if ((first | tail) == (last | tail)) break;
    if ((first & tail) != 0 && cut_after(first | tail)) return;
    if ((last & tail) != tail && cut_after((last & ~tail) - 1)) return;
  }
  std::string low;
  std::string high;
  text::append_utf8(first, low);
  text::append_utf8(last, high);
  std::vector<RuleId> bytes(low.size());
  for (std::size_t i = 0; i < low.size(); ++i) bytes[i] = rules.byte_from(low[i], high[i]);
  out.push_back(rules.sequence(std::move(bytes)));
}

RuleId JsonSyntax::character(const CharacterSet& set) {
  const auto [known, is_new] = characters_.try_emplace(set);
  if (!is_new) return known->second;
  ByteSet plain;
  std::vector<RuleId> forms;
  for (const auto& [first, last] : complement(complement(set))) {
    for (char32_t code = first; code <= std::min<char32_t>(last, 0x7F); ++code) {
      const std::string form = json_string(std::string(1, static_cast<char>(code)));
      if (form.size() == 3) plain.set(code);
      if (form.size() > 3) forms.push_back(rules.text(std::string_view(form).substr(1, form.size() - 2)));
    }
    if (last >= 0x80) add_utf8(std::max<char32_t>(first, 0x80), last, forms);
  }
  forms.push_back(rules.byte_of(plain));
  return known->second = rules.choice(std::move(forms));
}

/// Walks down the tree of the names' beginnings. A string may leave the tree, or end where no name does.
RuleId JsonSyntax::string_except(std::vector<std::string_view> names) {
  std::ranges::sort(names);
  const RuleId anything = rules.repeat(any_character, 0);
  const RuleId root = rules.choice({});
  std::vector<std::pair<RuleId, std::span<std::string_view>>> open = {{root, names}};
  while (!open.empty()) {
    auto [place, rest] = open.back();
    open.pop_back();
    if (rest.empty() || !rest.front().empty()) rules.extend(place, Rules::kEmptyText);
    while (!rest.empty() && rest.front().empty()) rest = rest.subspan(1);
    CharacterSet taken;
    while (!rest.empty()) {
      const text::Utf8Character next = text::first_character(rest.front());
      const std::string_view bytes = rest.front().substr(0, next.length);
      std::size_t count = 0;
      while (count < rest.size() && rest[count].starts_with(bytes)) rest[count++].remove_prefix(bytes.size());
      taken.emplace_back(next.code_point, next.code_point);
      open.emplace_back(rules.choice({}), rest.first(count));
      rules.extend(place, rules.sequence({character({taken.back()}), open.back().first}));
      rest = rest.subspan(count);
    }
    rules.extend(place, rules.sequence({character(complement(taken)), anything}));
  }
  return quoted(root);
}

RuleId JsonSyntax::array(std::span<const RuleId> first, RuleId rest, std::int32_t min, std::int32_t max) {
  if (min > max) return Rules::kImpossible;
  if (first.empty()) first = {&rest, 1};
  const auto listed = static_cast<std::int32_t>(std::min<std::int64_t>(std::ssize(first), max));
  RuleId items = rules.repeat(rules.sequence({comma_, rest}), std::max(min - listed, 0),
                              max == kUnbounded ? max : max - listed);
  if (max == 0) items = Rules::kEmptyText;
  for (std::int32_t i = listed - 1; i >= 0; --i) {
    items =
        i == 0 ? rules.sequence({space, first[i], items, space}) : rules.sequence({comma_, first[i], items});
    if (i >= min) items = rules.optional(items);
  }
  return rules.sequence({rules.text("["), items, rules.text("]")});
}

RuleId JsonSyntax::object(std::span<const Member> members, RuleId other_name, RuleId other_value) {
  const RuleId other = rules.sequence({other_name, colon_, other_value});
  // The members from some place on: when one has been written already, and when none has.
  RuleId later = rules.sequence({rules.repeat(rules.sequence({comma_, other}), 0), space});
  RuleId opening = rules.optional(rules.sequence({space, other, later}));
  for (std::size_t i = members.size(); i-- > 0;) {
    const Member& member = members[i];
    const RuleId whole = rules.sequence({rules.text(json_string(member.name)), colon_, member.value, later});
    const RuleId as_first = rules.sequence({space, whole});
    const RuleId as_later = rules.sequence({comma_, whole});
    opening = member.is_required ? as_first : rules.choice({as_first, opening});
    later = member.is_required ? as_later : rules.choice({as_later, later});
  }
  return rules.sequence({rules.text("{"), opening, rules.text("}")});
}

}  // namespace keel::grammar
