#include <utf8proc.h>

#include <algorithm>

#include "base/utf8.h"
#include "jinja/builtins.h"
#include "jinja/failure.h"
#include "jinja/printing.h"

namespace keel::jinja {
namespace {

bool is_space(const text::Utf8Character& character) {
  const char32_t point = character.code_point;
  if (!character.valid()) return false;
  if (point < 0x80) return (point >= 9 && point <= 13) || (point >= 28 && point <= 32);
  const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(point));
  return point == 0x85 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

Text strip(const Text& string, const Value& characters, bool left, bool right) {
  const std::string_view all = string.view();
  const auto strips = [&](std::size_t at) {
    spend(1);
    const text::Utf8Character character = text::first_character(all.substr(at));
    const bool goes = characters.is<None>()
                          ? is_space(character)
                          : characters.text().find(all.substr(at, character.length)) != std::string::npos;
    return goes ? character.length : 0;
  };
  std::size_t begin = 0;
  std::size_t end = all.size();
  for (std::size_t length = 0; left && begin < end && (length = strips(begin)) > 0;) begin += length;
  while (right && begin < end) {
    std::size_t last = end - 1;
    while (last > begin && end - last < 4 && (all[last] & 0xC0) == 0x80) --last;
    if (strips(last) != end - last) break;
    end = last;
  }
  return string.part(begin, end - begin);
}

List split_at_spaces(const Text& string, std::int64_t most) {
  spend_on_bytes(4 * string.size());
  List pieces;
  std::size_t begin = 0;
  for (std::size_t at = 0; at < string.size();) {
    const text::Utf8Character character = text::first_character(string.view().substr(at));
    if (!is_space(character) && std::ssize(pieces) == most) break;
    if (is_space(character) && at > begin) pieces.emplace_back(string.part(begin, at - begin));
    at += character.length;
    if (is_space(character)) begin = at;
  }
  if (begin < string.size()) pieces.emplace_back(string.part(begin));
  return pieces;
}

List split_at(const Text& string, std::string_view separator, std::int64_t most) {
  if (separator.empty()) unsupported("separator", "");
  List pieces;
  std::size_t begin = 0;
  for (std::size_t at = 0;
       std::ssize(pieces) != most && (at = string.find(separator, begin)) != std::string::npos;) {
    pieces.emplace_back(string.part(begin, at - begin));
    begin = at + separator.size();
  }
  pieces.emplace_back(string.part(begin));
  return pieces;
}

Text join_with(const Text& separator, const List& pieces) {
  Text joined;
  for (const Value& piece : pieces) {
    spend(1);
    if (&piece != pieces.data()) joined.append(separator);
    joined.append(piece.text());
  }
  return joined;
}

Text change_case(const Text& string, std::string_view name) {
  spend_on_bytes(8 * string.size());
  Text changed;
  bool after_letter = false;
  for (std::size_t at = 0; at < string.size();) {
    const text::Utf8Character character = text::first_character(string.view().substr(at));
    const auto point = static_cast<utf8proc_int32_t>(character.code_point);
    const bool raises =
        name == "upper" || (name == "capitalize" && at == 0) || (name == "title" && !after_letter);
    std::string bytes;
    text::append_utf8(static_cast<char32_t>(raises ? utf8proc_toupper(point) : utf8proc_tolower(point)),
                      bytes);
    changed.append(character.valid() ? bytes : string.view().substr(at, character.length), string.author(at));
    after_letter = utf8proc_toupper(point) != utf8proc_tolower(point);
    at += character.length;
  }
  return changed;
}

bool has_affix(const Text& string, const Value& affixes, bool at_start) {
  return std::ranges::any_of(
      affixes.is<List>() ? *affixes.as<List>() : List{affixes}, [&](const Value& affix) {
        const std::string_view wanted = affix.text().view();
        spend_on_bytes(wanted.size());
        return at_start ? string.view().starts_with(wanted) : string.view().ends_with(wanted);
      });
}

/// Only `{}`.
Text format(const Text& pattern, const Arguments& arguments) {
  const List pieces = split_at(pattern, "{}", -1);
  if (pieces.size() > arguments.positional.size() + 1) fail("format has too few arguments");
  Text out;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    if (pieces[i].text().view().find_first_of("{}") != std::string::npos)
      unsupported("format", pattern.view());
    if (i > 0) print(arguments.positional[i - 1], out);
    out.append(pieces[i].text());
  }
  return out;
}

}  // namespace

Value call_string_method(std::string_view name, const Text& string, const Arguments& arguments) {
  const Value unlimited = std::int64_t{-1};
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    arguments.allow(name, {"chars"});
    return strip(string, arguments.get(0, "chars", None{}), name != "rstrip", name != "lstrip");
  }
  if (name == "split") {
    arguments.allow(name, {"sep", "maxsplit"});
    const Value separator = arguments.get(0, "sep", None{});
    const std::int64_t most = arguments.get(1, "maxsplit", unlimited).whole();
    return separator.is<None>() ? split_at_spaces(string, most)
                                : split_at(string, separator.text().view(), most);
  }
  if (name == "replace") {
    arguments.allow(name, {"old", "new", "count"});
    return join_with(arguments.get(1, "new").text(), split_at(string, arguments.get(0, "old").text().view(),
                                                              arguments.get(2, "count", unlimited).whole()));
  }
  if (name == "upper" || name == "lower" || name == "capitalize" || name == "title")
    return change_case(string, name);
  if (name == "format") return format(string, arguments);
  if (name != "startswith" && name != "endswith" && name != "join" && name != "count" && name != "find")
    unsupported("method", name);
  arguments.allow(name, {"value"});
  const Value other = arguments.get(0, "value");
  if (name == "join") return join_with(string, *other.items());
  if (name == "count") return count_value(split_at(string, other.text().view(), -1).size() - 1);
  if (name != "find") return has_affix(string, other, name == "startswith");
  const std::size_t at = string.find(other.text().view());
  return at == std::string::npos ? unlimited : count_value(string.part(0, at).borders().size() - 1);
}

}  // namespace keel::jinja
