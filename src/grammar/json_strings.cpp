// The part of JsonSyntax that is about strings.

#include <algorithm>

#include "base/errors.h"
#include "base/strings.h"
#include "base/utf8.h"
#include "grammar/json_syntax.h"

namespace keel::grammar {
namespace {

constexpr char32_t kFirstWide = 0x80;

bool holds(const CharacterSet& set, char32_t code) {
  return std::ranges::any_of(set,
                             [&](const auto& range) { return range.first <= code && code <= range.second; });
}

/// Hexadecimal digits may have either case.
RuleId escape_of(Rules& rules, char32_t code) {
  constexpr char32_t kFirstPair = 0x10000;
  if (code >= kFirstPair) {
    return rules.sequence({escape_of(rules, 0xD800 + ((code - kFirstPair) >> 10)), rules.text("\\"),
                           escape_of(rules, 0xDC00 + (code & 0x3FF))});
  }
  std::vector<RuleId> parts = {rules.text("u")};
  for (const char digit : fmt::format("{:04X}", static_cast<unsigned>(code)))
    parts.push_back(digit <= '9' ? rules.byte_from(digit, digit)
                                 : rules.one_of(digit + ascii_lower({&digit, 1})));
  return rules.sequence(std::move(parts));
}

}  // namespace

void JsonSyntax::add_quoting(char quote, RuleId open, RuleId close) {
  quoting_ = quotings_.size();
  quotings_.push_back({quote, open, close});
  RuleId any = character(complement({}));
  if (quote != 0) {
    const RuleId ascii = rules.sequence({rules.text("u00"), rules.byte_from('0', '7'), hex_});
    any = rules.choice({any, rules.sequence({rules.text("\\"), rules.choice({rules.text("/"), ascii})})});
  }
  if (dialect.kind == Dialect::Kind::kPython) {
    const RuleId byte = rules.sequence({rewritten(rules.text("\\x"), "\\u00"), hex_, hex_});
    const RuleId kept = rules.labelled(
        Label::kString, rules.sequence({rules.text("\\"), rules.one_of(".*+?()[]{}|^$dDsSwW-")}));
    any = rules.choice({any, byte, kept});
  }
  if (dialect.kind != Dialect::Kind::kJson)
    any =
        rules.sequence({rules.optional(rules.labelled(Label::kMarkup, rules.text({&kMarkerByte, 1}))), any});
  quotings_.back().any_character = any;
}

/// The escapes of the characters, without their backslash.
RuleId JsonSyntax::escapes(const CharacterSet& set) {
  std::vector<RuleId> forms;
  for (char32_t code = 0; code <= '\\'; ++code) {
    if ((code >= ' ' && code != '"' && code != '\\') || !holds(set, code)) continue;
    const std::string form = json_string(std::string(1, static_cast<char>(code)));
    forms.push_back(rules.text(std::string_view(form).substr(2, form.size() - 3)));
  }
  if (!set.empty() && set.back().first <= kFirstWide && set.back().second == kLastCodePoint)
    forms.push_back(any_wide_escape_);
  if (set.size() == 1 && set[0].first == set[0].second && set[0].first >= kFirstWide)
    forms.push_back(escape_of(rules, set[0].first));
  return forms.empty() ? Rules::kImpossible : rules.choice(std::move(forms));
}

RuleId JsonSyntax::character(const CharacterSet& given) {
  Quoting& quoting = quotings_[quoting_];
  const auto [known, is_new] = quoting.characters.try_emplace(given);
  if (!is_new) return known->second;
  if (quoting.quote == 0) return known->second = rules.labelled(Label::kString, utf8_character(rules, given));

  const bool is_json = dialect.kind == Dialect::Kind::kJson;
  CharacterSet escaped_or_absent = complement(given);
  const CharacterSet set = complement(escaped_or_absent);
  escaped_or_absent.insert(escaped_or_absent.end(), {{'\\', '\\'}, {quoting.quote, quoting.quote}});
  if (is_json) escaped_or_absent.emplace_back(0, ' ' - 1);
  const RuleId plain = utf8_character(rules, complement(escaped_or_absent));
  std::vector<RuleId> forms = {is_json ? plain : rules.labelled(Label::kString, plain)};
  if (const RuleId rest = escapes(set); rest != Rules::kImpossible)
    forms.push_back(rules.sequence({rules.text("\\"), rest}));
  if (!is_json && holds(set, '\'')) forms.push_back(rewritten(rules.text("\\'"), "'"));
  return known->second = forms.size() == 1 ? forms.front() : rules.choice(std::move(forms));
}

RuleId JsonSyntax::string(const std::function<RuleId()>& characters) {
  std::vector<RuleId> forms;
  for (std::size_t i = 0; i < quotings_.size(); ++i) {
    quoting_ = i;
    forms.push_back(rules.sequence({quotings_[i].open, characters(), quotings_[i].close}));
  }
  return forms.size() == 1 ? forms.front() : rules.choice(std::move(forms));
}

RuleId JsonSyntax::any_string(Bounds length) {
  if (length.min > length.max) return Rules::kImpossible;
  return string([&] {
    RuleId each = any_character();
    if (dialect.kind == Dialect::Kind::kPython && length.max == kUnbounded) {
      // Some templates teach their model no escapes. A quote ends the string only if a delimiter follows.
      const RuleId letter = rules.none_of(",:)]}<\"'\\ \t\r\n");
      const RuleId next =
          rules.choice({letter, rules.sequence({rules.text(" "), rules.choice({letter, rules.text("<")})})});
      const RuleId quote = rules.text({&quotings_[quoting_].quote, 1});
      each = rules.choice({each, rules.labelled(Label::kString, rules.sequence({quote, next}))});
    }
    const RuleId all = rules.repeat(each, length.min, length.max);
    if (dialect.kind == Dialect::Kind::kJson) rules.mark_as_string(all);
    return all;
  });
}

RuleId JsonSyntax::characters_of(std::string_view text) {
  std::vector<RuleId> parts;
  while (!text.empty()) {
    const text::Utf8Character next = text::first_character(text);
    parts.push_back(character({{next.code_point, next.code_point}}));
    text.remove_prefix(next.length);
  }
  return rules.sequence(std::move(parts));
}

/// The texts form a tree of their beginnings, so that a long list costs a step no more than a short one.
RuleId JsonSyntax::string_among(std::vector<std::string_view> texts) {
  if (texts.size() == 1) return string([&] { return characters_of(texts.front()); });
  std::ranges::sort(texts);
  return string([&] {
    std::vector<std::string_view> rests = texts;
    const RuleId root = rules.choice({});
    std::vector<std::pair<RuleId, std::span<std::string_view>>> open = {{root, rests}};
    while (!open.empty()) {
      auto [place, rest] = open.back();
      open.pop_back();
      if (!rest.empty() && rest.front().empty()) rules.extend(place, Rules::kEmptyText);
      while (!rest.empty() && rest.front().empty()) rest = rest.subspan(1);
      while (!rest.empty()) {
        const std::string_view first = rest.front();
        const std::string_view letter = first.substr(0, text::first_character(first).length);
        std::size_t count = 1;
        while (count < rest.size() && rest[count].starts_with(letter)) ++count;
        std::string_view common(first.begin(), std::ranges::mismatch(first, rest[count - 1]).in1);
        common = common.substr(0, std::max(text::valid_utf8_prefix(common), letter.size()));
        for (std::string_view& each : rest.first(count)) each.remove_prefix(common.size());
        if (count > 1) open.emplace_back(rules.choice({}), rest.first(count));
        const RuleId start = characters_of(common);
        rules.extend(place, count > 1 ? rules.sequence({start, open.back().first}) : start);
        rest = rest.subspan(count);
      }
    }
    return root;
  });
}

/// Walks down the tree of the texts' beginnings. A string may leave the tree, or end where no text does.
RuleId JsonSyntax::string_except(std::vector<std::string_view> texts) {
  std::ranges::sort(texts);
  return string([&] {
    std::vector<std::string_view> rests = texts;
    const RuleId anything = rules.repeat(any_character(), 0);
    const RuleId root = rules.choice({});
    std::vector<std::pair<RuleId, std::span<std::string_view>>> open = {{root, rests}};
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
        while (count < rest.size() && rest[count].starts_with(bytes))
          rest[count++].remove_prefix(bytes.size());
        taken.emplace_back(next.code_point, next.code_point);
        open.emplace_back(rules.choice({}), rest.first(count));
        rules.extend(place, rules.sequence({character({taken.back()}), open.back().first}));
        rest = rest.subspan(count);
      }
      rules.extend(place, rules.sequence({character(complement(taken)), anything}));
    }
    return root;
  });
}

}  // namespace keel::grammar
