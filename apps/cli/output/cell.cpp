#include <fmt/core.h>

#include <cmath>

#include "base/utf8.h"
#include "cli/output/table.h"

namespace keel::cli {
namespace {

bool is_control(char32_t code) { return code < 0x20 || (code >= 0x7F && code < 0xA0); }

/// Rewrites text character by character. `escape` returns nothing to keep a character, and sees each
/// invalid sequence as U+FFFD.
template <class Escape>
std::string rewrite(std::string_view text, Escape escape) {
  std::string out;
  while (!text.empty()) {
    const text::Utf8Character character = text::first_character(text);
    const std::string escaped = character.valid() ? escape(character.code_point) : "";
    if (!escaped.empty()) {
      out += escaped;
    } else {
      out += character.valid() ? text.substr(0, character.length) : text::kReplacementCharacter;
    }
    text.remove_prefix(character.length);
  }
  return out;
}

/// JSON's escapes for control characters, and a backslash before each of `special`.
std::string with_backslashes(std::string_view text, std::u32string_view special) {
  return rewrite(text, [special](char32_t code) -> std::string {
    if (special.find(code) != std::u32string_view::npos) return {'\\', static_cast<char>(code)};
    if (code == '\n') return "\\n";
    if (code == '\r') return "\\r";
    if (code == '\t') return "\\t";
    return is_control(code) ? fmt::format("\\u{:04x}", static_cast<unsigned>(code)) : "";
  });
}

/// Whether a spreadsheet would run the text.
bool looks_like_formula(std::string_view text) {
  const std::size_t start = text.find_first_not_of(' ');
  return start != std::string_view::npos &&
         std::string_view("=+-@\t\r\n").find(text[start]) != std::string_view::npos;
}

}  // namespace

Cell::Cell(double number)
    : kind_(std::isfinite(number) ? Kind::kLiteral : Kind::kText), text_(fmt::format("{}", number)) {}

Cell::Cell(float number)
    : kind_(std::isfinite(number) ? Kind::kLiteral : Kind::kText), text_(fmt::format("{}", number)) {}

std::string Cell::json() const {
  if (kind_ == Kind::kAbsent) return "null";
  return kind_ == Kind::kText ? '"' + with_backslashes(text_, U"\"\\") + '"' : text_;
}

std::string Cell::csv() const {
  if (kind_ == Kind::kAbsent || kind_ == Kind::kLiteral) return text_;
  const std::string body =
      rewrite(text_, [](char32_t code) -> std::string { return code == '"' ? "\"\"" : ""; });
  return (looks_like_formula(text_) ? "\"'" : "\"") + body + '"';
}

std::string Cell::markdown() const {
  return with_backslashes(text_, kind_ == Kind::kText ? U"\\|<`*" : U"|<`*");
}

}  // namespace keel::cli
