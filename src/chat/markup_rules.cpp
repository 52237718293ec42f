#include "chat/markup_rules.h"

#include "chat/chat_template.h"
#include "chat/markup.h"

namespace keel::chat {

MarkupRules::MarkupRules(Rules& grammar, const text::Tokenizer& tokenizer)
    : rules(grammar),
      json(grammar),
      gap(json.space),
      any_space(rules.repeat(rules.one_of(" \t\r\n"), 0)),
      line_break(rules.optional(rules.sequence({rules.one_of("\r\n"), any_space}))),
      tokenizer_(tokenizer) {
  constexpr std::int32_t kLongestWord = 48;
  const RuleId letter = rules.choice(
      {rules.byte_from('0', '9'), rules.byte_from('a', 'z'), rules.byte_from('A', 'Z'), rules.one_of("_-")});
  word_ = rules.repeat(letter, 0, kLongestWord);
}

RuleId MarkupRules::atom(std::string_view text, std::string_view name, bool needs_token) {
  if (text[0] == kNameHole) return rules.text(name);
  if (text[0] == kWordHole) return word_;
  if (!is_tag(text)) return rules.text(text);
  const auto [known, is_new] = is_token_.try_emplace(std::string(text));
  if (is_new) known->second = is_token(tokenizer_, text);
  if (!known->second) return rules.text(text);
  if (is_new) rules.markers.emplace_back(text);
  const RuleId mark = rules.text({&grammar::kMarkerByte, 1});
  return rules.sequence({needs_token ? mark : rules.optional(mark), rules.text(text)});
}

RuleId MarkupRules::gap_between(std::string_view first, std::string_view second) const {
  const auto is_loose = [](std::string_view atom) { return is_tag(atom) || contains("{}[](),", atom); };
  const bool has_gap =
      first.end() != second.begin() || is_loose(first) || is_loose(second) || first == ">" || second == "<";
  return has_gap ? gap : Rules::kEmptyText;
}

RuleId MarkupRules::build(std::string_view markup, std::string_view name, Cut cut, bool needs_token) {
  const std::vector<std::string_view> atoms = atoms_of(markup);
  const bool cuts_after_tag = (cut == Cut::kAfterTag || cut == Cut::kEarly) && starts_with_tag(markup);
  std::vector<RuleId> parts;
  for (std::size_t i = 0; i < atoms.size(); ++i) {
    if (i > 0) parts.push_back(gap_between(atoms[i - 1], atoms[i]));
    parts.push_back(atom(atoms[i], name, needs_token && i == 0));
    if (cuts_after_tag && i == 0) parts.push_back(Rules::kCut);
  }
  if (cut == Cut::kAtEnd || (cut == Cut::kEarly && !cuts_after_tag)) {
    // A word or a name has ended only once something else follows it.
    const bool is_open = atoms.empty() || std::isalnum(static_cast<unsigned char>(atoms.back().back())) != 0;
    if (is_open && !markup.empty() && is_blank(markup.substr(markup.size() - 1)))
      parts.push_back(rules.one_of(" \n"));
    if (!parts.empty()) parts.push_back(Rules::kCut);
  }
  return rules.labelled(Label::kMarkup, rules.sequence(std::move(parts)));
}

RuleId MarkupRules::plain(std::string_view markup, std::string_view name) {
  return build(markup, name, Cut::kNone, false);
}

RuleId MarkupRules::guard(std::string_view markup, bool always_cuts) {
  return build(markup, {}, always_cuts ? Cut::kEarly : Cut::kAfterTag, true);
}

RuleId MarkupRules::start_of(std::string_view markup, bool cuts, RuleId next) {
  const std::vector<std::string_view> atoms = atoms_of(markup);
  for (std::size_t i = atoms.size(); i-- > 0;) {
    const RuleId cut = cuts && i == 0 && is_tag(atoms[0]) ? Rules::kCut : Rules::kEmptyText;
    const RuleId before_next = i + 1 < atoms.size() ? gap_between(atoms[i], atoms[i + 1]) : Rules::kEmptyText;
    next =
        rules.sequence({atom(atoms[i], {}, false), cut, rules.optional(rules.sequence({before_next, next}))});
  }
  return next;
}

RuleId MarkupRules::free_text(Label label) {
  return rules.labelled(
      label, rules.repeat(
                 rules.byte_of(~grammar::ByteSet().set(static_cast<std::uint8_t>(grammar::kDetourByte))), 0));
}

}  // namespace keel::chat
