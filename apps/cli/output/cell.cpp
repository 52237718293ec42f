#include <fmt/core.h>

#include <cmath>

#include "base/json_value.h"
#include "base/utf8.h"
#include "cli/output/table.h"

namespace keel::cli {
namespace {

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

std::string control_escape(char32_t code) {
  return text::can_disguise(code) ? fmt::format("\\u{:04x}", static_cast<unsigned>(code)) : "";
}

/// Escapes control characters for Markdown, and puts a backslash before each of `special`.
std::string with_backslashes(std::string_view text, std::u32string_view special) {
  return rewrite(text, [special](char32_t code) -> std::string {
    if (special.find(code) != std::u32string_view::npos) return {'\\', static_cast<char>(code)};
    if (code == '\n') return "\\n";
    if (code == '\r') return "\\r";
    if (code == '\t') return "\\t";
    return control_escape(code);
  });
}

/// Whether a spreadsheet would run the text.
bool looks_like_formula(std::string_view text) {
  const std::size_t start = text.find_first_not_of(' ');
  return start != std::string_view::npos &&
         std::string_view("=+-@\t\r\n").find(text[start]) != std::string_view::npos;
}

std::shared_ptr<JsonValue> number_or_text(auto number) {
  return std::make_shared<JsonValue>(std::isfinite(number) ? json_number(number)
                                                           : JsonValue(fmt::format("{}", number)));
}

}  // namespace

std::string json_line(const JsonValue& value) {
  // The library writes the space after a colon only when it also breaks lines, so the breaks are taken out.
  std::string line;
  for (const char letter : to_json_text(value, 0)) {
    if (letter != '\n') {
      line += letter;
    } else if (line.ends_with(',')) {
      line += ' ';
    }
  }
  return rewrite(line, control_escape);
}

Cell::Cell(std::string text) : value_(std::make_shared<JsonValue>(std::move(text))) {}
Cell::Cell(bool value) : value_(std::make_shared<JsonValue>(value)) {}
Cell::Cell(std::int64_t number) : value_(std::make_shared<JsonValue>(number)) {}
Cell::Cell(std::uint64_t number) : value_(std::make_shared<JsonValue>(number)) {}
Cell::Cell(double number) : value_(number_or_text(number)) {}
Cell::Cell(float number) : value_(number_or_text(number)) {}

Cell Cell::empty_list() {
  Cell list;
  list.value_ = std::make_shared<JsonValue>(JsonValue::array());
  return list;
}

void Cell::append(const Cell& element) {
  value_->push_back(element.absent() ? JsonValue() : element.value());
}

std::string Cell::plain_text() const {
  if (value_->is_string()) return value_->get<std::string>();
  return value_->is_number_float() ? fmt::format("{}", value_->get<double>()) : json_line(*value_);
}

std::string Cell::csv() const {
  if (absent()) return "";
  std::string text = plain_text();
  if (!value_->is_string() && !value_->is_array()) return text;
  const std::string body = rewrite(text, [](char32_t code) -> std::string {
    if (code == '"') return "\"\"";
    return code == '\n' || code == '\t' ? "" : control_escape(code);
  });
  return (looks_like_formula(text) ? "\"'" : "\"") + body + '"';
}

std::string Cell::markdown() const {
  return absent() ? "" : with_backslashes(plain_text(), value_->is_string() ? U"\\|<`*" : U"|<`*");
}

}  // namespace keel::cli
