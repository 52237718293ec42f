#include "grammar/gbnf.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "base/errors.h"
#include "base/strings.h"
#include "base/utf8.h"
#include "grammar/characters.h"

namespace keel::grammar {
namespace {

constexpr std::size_t kMostGbnfBytes = std::size_t{1} << 20;
constexpr int kDeepestGroup = 100;

class GbnfParser {
 public:
  GbnfParser(Rules& rules, std::string_view source) : rules_(rules), source_(source), rest_(source) {}

  Result<RuleId> parse() {
    for (skip_blanks(true); !rest_.empty(); skip_blanks(true)) {
      const std::string_view name = take_name();
      skip_blanks(false);
      if (name.empty() || !take("::=")) return wrong("expected a rule, such as root ::= \"yes\"");
      skip_blanks(true);
      KEEL_ASSIGN(const RuleId body, alternatives(0));
      if (!rest_.empty() && !take("\n") && !take("\r")) return wrong("expected the end of the line");
      if (!rules_[rule_named(name)].parts.empty())
        return wrong(fmt::format("the rule '{}' is defined twice", name));
      rules_.extend(rule_named(name), body);
    }
    const RuleId root = rule_named("root");
    for (const auto& [name, rule] : named_) {
      if (rules_[rule].parts.empty()) return error(kInvalid, "the grammar has no rule '{}'", name);
    }
    return root;
  }

  const std::map<std::string_view, RuleId>& named() const { return named_; }

 private:
  Status wrong(std::string_view why, StatusCode code = kInvalid) const {
    const std::string_view read = source_.substr(0, source_.size() - rest_.size());
    return error(code, "line {} of the grammar: {}", std::ranges::count(read, '\n') + 1, why);
  }

  bool take(std::string_view start) {
    if (!rest_.starts_with(start)) return false;
    rest_.remove_prefix(start.size());
    return true;
  }

  std::string_view take_while(bool (*holds)(unsigned char)) {
    const std::string_view taken(rest_.begin(), std::ranges::find_if_not(rest_, holds));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view take_name() {
    return take_while(
        [](unsigned char byte) { return std::isalnum(byte) != 0 || byte == '-' || byte == '_'; });
  }

  void skip_blanks(bool with_line_breaks) {
    while (take(" ") || take("\t") || (with_line_breaks && (take("\n") || take("\r"))) ||
           rest_.starts_with('#')) {
      if (rest_.starts_with('#')) take_while([](unsigned char byte) { return byte != '\n' && byte != '\r'; });
    }
  }

  RuleId rule_named(std::string_view name) {
    const auto [known, is_new] = named_.try_emplace(name);
    if (is_new) known->second = rules_.choice({});
    return known->second;
  }

  Result<RuleId> alternatives(int depth) {
    if (depth > kDeepestGroup) return wrong(fmt::format("groups are nested over {} deep", kDeepestGroup));
    std::vector<RuleId> all;
    do {
      std::vector<RuleId> parts;
      for (skip_blanks(!all.empty() || depth > 0);
           !rest_.empty() && std::string_view("|)\r\n").find(rest_[0]) == std::string_view::npos;
           skip_blanks(depth > 0)) {
        if (std::string_view("*+?{").find(rest_[0]) != std::string_view::npos && !parts.empty()) {
          KEEL_ASSIGN(parts.back(), repeated(parts.back()));
        } else {
          KEEL_ASSIGN(parts.emplace_back(), item(depth));
        }
      }
      all.push_back(rules_.sequence(std::move(parts)));
    } while (take("|"));
    return rules_.choice(std::move(all));
  }

  Result<RuleId> repeated(RuleId part) {
    if (take("*")) return rules_.repeat(part, 0);
    if (take("+")) return rules_.repeat(part, 1);
    if (take("?")) return rules_.optional(part);
    const auto count = [&] {
      skip_blanks(false);
      const std::string_view digits = take_while([](unsigned char byte) { return std::isdigit(byte) != 0; });
      skip_blanks(false);
      return digits;
    };
    take("{");
    const std::string_view least = count();
    const std::string_view most = take(",") ? count() : least;
    const auto min = least.empty() ? 0 : parse_number<std::int32_t>(least);
    const auto max = most.empty() ? kUnbounded : parse_number<std::int32_t>(most);
    if (!min || !max || !take("}")) return wrong("expected a count, such as {2} or {2,5}");
    return rules_.repeat(part, *min, *max);
  }

  Result<RuleId> item(int depth) {
    if (take(".")) return utf8_character(rules_, complement({}));
    if (take("[")) return character_class();
    if (take("(")) {
      KEEL_ASSIGN(const RuleId group, alternatives(depth + 1));
      return take(")") ? Result<RuleId>(group) : wrong("expected ')'");
    }
    if (take("\"")) {
      std::string literal;
      while (!take("\"")) {
        KEEL_ASSIGN(const char32_t code, character());
        text::append_utf8(code, literal);
      }
      return rules_.text(literal);
    }
    if (rest_.starts_with('<') || rest_.starts_with("!<"))
      return wrong("rules for single tokens are not supported", StatusCode::kUnsupported);
    const std::string_view name = take_name();
    return name.empty() ? Result<RuleId>(wrong("expected a text, a class, a name or a group"))
                        : rule_named(name);
  }

  Result<RuleId> character_class() {
    const bool is_negated = take("^");
    CharacterSet set;
    while (!take("]")) {
      KEEL_ASSIGN(const char32_t first, character());
      set.emplace_back(first, first);
      if (rest_.starts_with("-]") || !take("-")) continue;
      KEEL_ASSIGN(set.back().second, character());
      if (set.back().second < first) return wrong("a range of characters runs backwards");
    }
    const auto [known, is_new] = classes_.try_emplace(is_negated ? complement(set) : set);
    if (is_new) known->second = utf8_character(rules_, known->first);
    return known->second;
  }

  Result<char32_t> character() {
    const bool is_escaped = take("\\");
    if (rest_.empty()) return wrong("a text or a class has no end");
    const text::Utf8Character next = text::first_character(rest_);
    if (!next.valid()) return wrong("it is not valid UTF-8");
    rest_.remove_prefix(next.length);
    const char32_t letter = next.code_point;
    if (!is_escaped || std::u32string_view(U"\\\"[]-^").find(letter) != std::u32string_view::npos)
      return letter;
    if (letter == 'n' || letter == 'r' || letter == 't')
      return letter == 'n' ? U'\n' : letter == 'r' ? U'\r' : U'\t';
    const std::size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    std::uint32_t code = 0;
    const std::string_view hex = rest_.substr(0, digits);
    if (digits == 0 || hex.size() < digits ||
        std::from_chars(hex.data(), hex.data() + hex.size(), code, 16).ptr != hex.data() + hex.size() ||
        code > kLastCodePoint || (code >= 0xD800 && code <= 0xDFFF))
      return wrong("an escape is not valid");
    rest_.remove_prefix(digits);
    return static_cast<char32_t>(code);
  }

  Rules& rules_;
  std::string_view source_;
  std::string_view rest_;
  std::map<std::string_view, RuleId> named_;
  std::map<CharacterSet, RuleId> classes_;
};

/// Returns, for each rule, whether it can lead to a rule that comes back to itself before any byte. It
/// finishes a rule once the parts that it can start with are finished, and the rules that are left over are
/// those.
std::vector<bool> find_left_recursion(const Rules& rules) {
  struct Progress {
    std::size_t next = 0;
    bool may_be_empty = false;
    bool is_open = true;
    std::vector<RuleId> waiting;
  };
  std::vector<Progress> all(rules.size());
  std::vector<RuleId> ready(rules.size());
  for (RuleId id = 0; id < std::ssize(ready); ++id) {
    ready[id] = id;
    all[id].may_be_empty = rules[id].kind != Rule::Kind::kByte && rules[id].kind != Rule::Kind::kChoice;
  }
  while (!ready.empty()) {
    const RuleId id = ready.back();
    ready.pop_back();
    const Rule& rule = rules[id];
    Progress& own = all[id];
    const bool is_choice = rule.kind == Rule::Kind::kChoice;
    const auto has_more = [&] { return own.next < rule.parts.size() && (is_choice || own.may_be_empty); };
    for (; has_more() && !all[rule.parts[own.next]].is_open; ++own.next) {
      const bool is_empty = all[rule.parts[own.next]].may_be_empty;
      own.may_be_empty =
          is_empty || (is_choice ? own.may_be_empty : rule.kind == Rule::Kind::kRepeat && rule.min == 0);
    }
    own.is_open = has_more();
    if (own.is_open) all[rule.parts[own.next]].waiting.push_back(id);
    if (!own.is_open) ready.insert(ready.end(), own.waiting.begin(), own.waiting.end());
  }
  std::vector<bool> recurses;
  recurses.reserve(all.size());
  for (const Progress& each : all) recurses.push_back(each.is_open);
  return recurses;
}

}  // namespace

Result<RuleId> add_gbnf(Rules& rules, std::string_view source) {
  if (source.size() > kMostGbnfBytes)
    return error(StatusCode::kOutOfRange, "the grammar is larger than the limit of {}",
                 format_bytes(kMostGbnfBytes));
  GbnfParser parser(rules, source);
  KEEL_ASSIGN(const RuleId root, parser.parse());
  const std::vector<bool> recurses = find_left_recursion(rules);
  for (const auto& [name, rule] : parser.named()) {
    if (recurses[rule])
      return error(StatusCode::kUnsupported,
                   "the grammar's rule '{}' leads to left recursion, which is not supported", name);
  }
  return root;
}

}  // namespace keel::grammar

keel::Result<keel::Grammar> keel::Grammar::from_gbnf(std::string_view source) noexcept {
  return guarded([&]() -> Result<Grammar> {
    grammar::Rules rules;
    KEEL_ASSIGN(const grammar::RuleId root, grammar::add_gbnf(rules, source));
    return std::move(rules).finish(root);
  });
}
