#include "grammar/patterns.h"

#include <algorithm>

#include "base/errors.h"
#include "base/no_destructor.h"
#include "base/strings.h"
#include "base/utf8.h"

namespace keel::grammar {
namespace {

constexpr std::size_t kLongestPattern = 16384;
constexpr int kDeepestGroup = 64;

/// The characters of a string, and bounds on their number.
struct Characters {
  RuleId rule = Rules::kEmptyText;
  std::int64_t fewest = 0;
  std::int64_t most = 0;  ///< At most kUnbounded.
};

/// What the counts of each repeat are brought within, as far as they allow it.
struct Narrowing {
  std::int32_t min = 0;
  std::int32_t max = kUnbounded;
};

std::int64_t capped(std::int64_t length) { return std::min<std::int64_t>(length, kUnbounded); }

/// Validators differ in which other characters are letters or spaces. Where the class is negated, it has
/// those that it has in any of them, and elsewhere those that it has in all.
std::optional<CharacterSet> named_class(char letter, bool is_negated) {
  CharacterSet set;
  switch (letter) {
    case 'd': return CharacterSet{{'0', '9'}};
    case 'w':
      set = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
      if (is_negated) set.emplace_back(0x80, 0x10FFFF);
      return set;
    case 's':
      set = {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
             {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}};
      if (is_negated) set.insert(set.end(), {{0x1C, 0x1F}, {0x85, 0x85}, {0xFEFF, 0xFEFF}});
      return set;
    case 'D':
    case 'W':
    case 'S': return complement(*named_class(static_cast<char>(letter - 'A' + 'a'), !is_negated));
    default: return std::nullopt;
  }
}

class PatternParser {
 public:
  PatternParser(JsonSyntax& syntax, std::string_view pattern, Narrowing narrowing)
      : syntax_(syntax), rest_(pattern), narrowing_(narrowing) {}

  Result<Characters> whole() {
    KEEL_ASSIGN(const Characters all, alternatives(0));
    return rest_.empty() ? Result<Characters>(all) : malformed();
  }

 private:
  static Status malformed() { return {kInvalid, "it is not a valid regular expression"}; }
  static Status lacking(std::string_view what) {
    return error(StatusCode::kUnsupported, "Keel cannot enforce {}", what);
  }

  bool take(std::string_view start) {
    if (!rest_.starts_with(start)) return false;
    rest_.remove_prefix(start.size());
    return true;
  }
  bool at_end_of_alternative() const { return rest_.empty() || rest_[0] == '|' || rest_[0] == ')'; }

  Result<Characters> alternatives(int depth) {
    if (depth > kDeepestGroup) return lacking(fmt::format("groups nested over {} deep", kDeepestGroup));
    Characters all{syntax_.rules.choice({}), kUnbounded, 0};
    do {
      KEEL_ASSIGN(const Characters next, alternative(depth));
      syntax_.rules.extend(all.rule, next.rule);
      all = {all.rule, std::min(all.fewest, next.fewest), std::max(all.most, next.most)};
    } while (take("|"));
    return all;
  }

  Result<Characters> alternative(int depth) {
    std::vector<RuleId> parts;
    Characters all;
    const auto append = [&](const Characters& part) {
      parts.push_back(part.rule);
      all = {0, capped(all.fewest + part.fewest), capped(all.most + part.most)};
    };
    const auto leave_open = [&] { append(repeat({syntax_.any_character(), 1, 1}, 0, kUnbounded)); };
    if (depth == 0 && !take("^")) leave_open();
    bool is_anchored = false;
    while (!at_end_of_alternative()) {
      is_anchored = depth == 0 && (rest_ == "$" || rest_.starts_with("$|")) && take("$");
      if (is_anchored) break;
      KEEL_ASSIGN(const Characters single, atom(depth));
      append(repeated(single));
    }
    if (depth == 0 && !is_anchored) leave_open();
    all.rule = syntax_.rules.sequence(std::move(parts));
    return all;
  }

  /// {2}, {2,} or {2,5}. Any other brace stands for itself.
  std::optional<std::pair<std::int32_t, std::int32_t>> counts() {
    if (take("*")) return {{0, kUnbounded}};
    if (take("+")) return {{1, kUnbounded}};
    if (take("?")) return {{0, 1}};
    const std::size_t end = rest_.find_first_not_of("0123456789,", 1);
    if (!rest_.starts_with('{') || end == std::string_view::npos || rest_[end] != '}') return std::nullopt;
    const std::vector<std::string_view> numbers = split(rest_.substr(1, end - 1), ',');
    if (numbers.size() > 2 || numbers[0].empty()) return std::nullopt;
    rest_.remove_prefix(end + 1);
    return {{parse_number<std::int32_t>(numbers.front()).value_or(kUnbounded),
             parse_number<std::int32_t>(numbers.back()).value_or(kUnbounded)}};
  }

  Characters repeated(const Characters& single) {
    const auto times = counts();
    if (!times) return single;
    take("?");  // Being lazy changes the match, but not whether there is one.
    return repeat(single, times->first, times->second);
  }

  Characters repeat(const Characters& single, std::int32_t min, std::int32_t max) {
    max = std::min(max, std::max(narrowing_.max, min));
    // What is optional stays so.
    if (max > 1) min = std::max(min, std::min(narrowing_.min, max));
    return {syntax_.rules.repeat(single.rule, min, max), capped(single.fewest * min),
            capped(single.most * max)};
  }

  Result<Characters> atom(int depth) {
    if (counts()) return malformed();
    if (rest_[0] == '^' || rest_[0] == '$') return lacking("an anchor inside a pattern");
    if (take("(")) {
      if (!take("?:") && rest_.starts_with('?'))
        return lacking(fmt::format("the group ({}", printable(rest_.substr(0, 2))));
      KEEL_ASSIGN(const Characters group, alternatives(depth + 1));
      return take(")") ? Result<Characters>(group) : malformed();
    }
    KEEL_ASSIGN(const CharacterSet set, take(".") ? complement({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}})
                                        : take("[") ? bracketed()
                                                    : single());
    return Characters{syntax_.character(set), 1, 1};
  }

  Result<CharacterSet> bracketed() {
    const bool is_negated = take("^");
    const auto is_one = [](const CharacterSet& set) {
      return set.size() == 1 && set[0].first == set[0].second;
    };
    CharacterSet all;
    while (!take("]")) {
      KEEL_ASSIGN(CharacterSet item, single(is_negated));
      if (is_one(item) && !rest_.starts_with("-]") && take("-")) {
        KEEL_ASSIGN(const CharacterSet last, single());
        if (!is_one(last) || last[0].first < item[0].first) return malformed();
        item[0].second = last[0].first;
      }
      all.insert(all.end(), item.begin(), item.end());
    }
    return is_negated ? complement(all) : all;
  }

  /// A character, or an escape.
  Result<CharacterSet> single(bool is_negated = false) {
    const bool is_escaped = take("\\");
    if (rest_.empty()) return malformed();
    const text::Utf8Character next = text::first_character(rest_);
    const char letter = rest_[0];
    rest_.remove_prefix(next.length);
    const bool is_letter = (letter >= '0' && letter <= '9') || ((letter | 32) >= 'a' && (letter | 32) <= 'z');
    if (!is_escaped || !is_letter) return CharacterSet{{next.code_point, next.code_point}};
    if (std::optional<CharacterSet> set = named_class(letter, is_negated)) return *std::move(set);
    if (const std::size_t at = std::string_view("tnvfr").find(letter); at != std::string_view::npos)
      return CharacterSet{{'\t' + at, '\t' + at}};
    if (letter != 'x' && letter != 'u') return lacking(fmt::format("\\{}", letter));
    const std::size_t length = letter == 'x' ? 2 : 4;
    std::uint32_t code = 0;
    const std::string digits(rest_.substr(0, length));
    const char* end = digits.data() + digits.size();
    if (digits.size() < length || std::from_chars(digits.data(), end, code, 16).ptr != end)
      return malformed();
    if (code >= 0xD800 && code <= 0xDFFF) return lacking("a surrogate");
    rest_.remove_prefix(length);
    return CharacterSet{{code, code}};
  }

  JsonSyntax& syntax_;
  std::string_view rest_;
  Narrowing narrowing_;
};

}  // namespace

Result<RuleId> strings_matching(JsonSyntax& syntax, std::string_view pattern, std::int32_t min_length,
                                std::int32_t max_length) {
  if (pattern.size() > kLongestPattern)
    return error(StatusCode::kOutOfRange, "it is longer than the limit of {} bytes", kLongestPattern);
  const auto fits = [&](const Characters& found) {
    return found.fewest >= min_length && found.most <= max_length;
  };
  KEEL_ASSIGN(Characters found, PatternParser(syntax, pattern, {}).whole());
  if (fits(found)) return found.rule;

  const auto lengths = [&](Narrowing narrowing) {
    Rules scratch;
    JsonSyntax trial(scratch);
    return *PatternParser(trial, pattern, narrowing).whole();
  };
  // The first count up to `last` for which `holds` does, or else `last`.
  const auto first_count = [](std::int32_t last, const auto& holds) {
    std::int32_t first = 0;
    while (first < last) {
      const std::int32_t middle = first + (last - first) / 2;
      holds(middle) ? last = middle : first = middle + 1;
    }
    return first;
  };
  Narrowing narrowing;
  if (found.most > max_length)
    narrowing.max = first_count(max_length, [&](std::int32_t count) {
      return lengths({0, count + 1}).most > max_length;
    });
  narrowing.min = first_count(min_length, [&](std::int32_t count) {
    return lengths({count, narrowing.max}).fewest >= min_length;
  });
  KEEL_ASSIGN(found, PatternParser(syntax, pattern, narrowing).whole());
  if (fits(found)) return found.rule;
  return Status(StatusCode::kUnsupported,
                "it is not supported together with this 'minLength' or 'maxLength'");
}

std::string_view pattern_of_format(std::string_view format) {
  static const NoDestructor<const std::map<std::string_view, std::string>> kPatterns([] {
    const std::string leap_year = R"(([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00))";
    const std::string day =
        R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))";
    const std::string date = R"(([1-9]\d{3}-)" + day + "|" + leap_year + "-02-29)";
    const std::string minute = R"(([01]\d|2[0-3]):[0-5]\d)";
    const std::string time = minute + R"(:[0-5]\d(\.\d{1,6})?(Z|[+-])" + minute + ")";
    const std::string host = "([a-z0-9]([a-z0-9]{0,30}-?[a-z0-9]{1,20})?\\.){1,4}[a-z]{2,20}";
    const std::string hours = R"(T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S))";
    const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
    const std::string plain = R"(([\w.~/=&+,;:@-]|%[0-9A-F]{2})*)";
    return std::map<std::string_view, std::string>{
        {"date", "^" + date + "$"},
        {"time", "^" + time + "$"},
        {"date-time", "^" + date + "T" + time + "$"},
        {"hostname", "^" + host + "$"},
        {"email", R"(^[\w+-]{1,20}(\.[\w+-]{1,20}){0,2}@)" + host + "$"},
        {"ipv4", "^(" + octet + "\\.){3}" + octet + "$"},
        {"ipv6",
         "^[0-9a-f]{1,4}((:[0-9a-f]{1,4}){7}|(:[0-9a-f]{1,4}){0,3}::([0-9a-f]{1,4}(:[0-9a-f]{1,4}){0,2})?)$"},
        {"duration", R"(^P(\d+W|(\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)()" + hours + ")?|" + hours + ")$"},
        {"uri", "^https?://" + host + "(/" + plain + "(\\?" + plain + ")?)?$"},
        {"uuid", "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"}};
  }());
  const auto found = kPatterns->find(format);
  return found != kPatterns->end() ? std::string_view(found->second) : std::string_view();
}

}  // namespace keel::grammar
