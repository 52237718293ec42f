#include "base/json.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/json_value.h"

namespace keel {
namespace {

/// The position of the quote that ends the string at `start`, or a position past the text.
std::size_t end_of_string(std::string_view text, std::size_t start) {
  std::size_t i = start + 1;
  while (i < text.size() && text[i] != '"') i += text[i] == '\\' ? 2 : 1;
  return i;
}

/// The length of the word for a number that is not finite, if the text starts with one.
std::size_t non_finite_length(std::string_view text) {
  for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
    if (text.starts_with(word)) return word.size();
  }
  return 0;
}

struct JsonSize {
  std::int64_t depth = 0;
  std::size_t values = 1;
};

/// Allocates nothing, so that a text beyond the limits is refused before it is parsed.
JsonSize measure_json(std::string_view text) {
  JsonSize size;
  std::int64_t depth = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter == '"') i = end_of_string(text, i);
    if (letter == ']' || letter == '}') --depth;
    if (letter == '[' || letter == '{') size.depth = std::max(size.depth, ++depth);
    if (letter == '[' || letter == '{' || letter == ',') ++size.values;
  }
  return size;
}

/// Replaces NaN and Infinity, which Python writes but JSON lacks, with null.
std::string to_strict_json(std::string_view text) {
  std::string strict;
  strict.reserve(text.size());
  std::size_t copied = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') {
      i = end_of_string(text, i);
    } else if (const std::size_t length = non_finite_length(text.substr(i))) {
      strict.append(text.substr(copied, i - copied)).append("null");
      copied = i + length;
      i = copied - 1;
    }
  }
  strict.append(text.substr(copied));
  return strict;
}

bool is_utf16(std::string_view text) {
  return text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") ||
         text.substr(0, 2).find('\0') != std::string_view::npos;
}

/// The library's message without its error number and its quotation of the input.
std::string parser_message(const JsonValue::exception& failure) {
  std::string_view message = failure.what();
  message.remove_prefix(message.find(' ') + 1);
  return printable(message.substr(0, std::min(message.find("; last read"), message.find("; expected"))));
}

}  // namespace

Result<Json> Json::parse_strictly(std::string_view text, std::string_view name, StatusCode code) {
  try {
    return Json(std::make_shared<const JsonValue>(JsonValue::parse(text)));
  } catch (const JsonValue::exception& failure) {
    const auto* syntax = dynamic_cast<const JsonValue::parse_error*>(&failure);
    const bool is_truncated = syntax != nullptr && syntax->byte > text.size();
    return error(code, "{} is {} ({})", name, is_truncated ? "truncated" : "not valid JSON",
                 parser_message(failure));
  }
}

Result<Json> Json::parse(std::string_view text, std::string_view name) {
  if (is_utf16(text)) return error(StatusCode::kBadData, "{} is saved as UTF-16. Save it as UTF-8.", name);
  if (text.size() > kMaxBytes) {
    return error(StatusCode::kOutOfRange, "{} is larger than the limit of {}", name, format_bytes(kMaxBytes));
  }
  if (measure_json(text).depth > kMaxDepth) {
    return error(StatusCode::kBadData,
                 "{} is damaged: its JSON is nested more than {} deep. Download or convert it again.", name,
                 kMaxDepth);
  }
  Result<Json> json = parse_strictly(to_strict_json(text), name, StatusCode::kBadData);
  if (json.ok()) return json;
  return error(json.status().code(), "{}. Correct it, or download it again.", json.status().message());
}

Result<Json> Json::parse_message(std::string_view text, std::string_view name, std::size_t max_values) {
  if (text.empty()) return error(kInvalid, "{} is empty, and must be JSON", name);
  if (is_utf16(text)) return error(kInvalid, "{} is in UTF-16, and must be UTF-8", name);
  // The parser would take a zero byte for the end of the text.
  if (text.find('\0') != std::string_view::npos) return error(kInvalid, "{} holds a zero byte", name);
  const JsonSize size = measure_json(text);
  if (size.depth > kMaxDepth) return error(kInvalid, "{} is nested more than {} deep", name, kMaxDepth);
  if (size.values > max_values) return error(kInvalid, "{} has more than {} values", name, max_values);
  return parse_strictly(text, name, kInvalid);
}

const JsonValue& Json::value() const {
  static const JsonValue kNull;
  return value_ ? *value_ : kNull;
}

bool Json::is_null() const { return value().is_null(); }
bool Json::is_object() const { return value().is_object(); }
bool Json::is_array() const { return value().is_array(); }

Json Json::operator[](std::string_view key) const {
  const auto found = value().find(key);
  return found == value().end() ? Json() : part(*found);
}

bool Json::contains(std::string_view key) const { return value().contains(key); }

Json::Members Json::members() const {
  Members all;
  if (const auto* object = value().get_ptr<const JsonValue::object_t*>()) {
    all.reserve(object->size());
    for (const auto& [key, member] : *object) all.emplace_back(key, part(member));
  }
  return all;
}

Json::Members Json::sorted_members() const {
  Members all = members();
  std::ranges::sort(all, {}, &Members::value_type::first);
  return all;
}

Json Json::element(std::size_t index) const {
  return is_array() && index < value().size() ? part(value()[index]) : Json();
}

std::vector<Json> Json::elements() const {
  std::vector<Json> all;
  if (const auto* array = value().get_ptr<const JsonValue::array_t*>()) {
    all.reserve(array->size());
    for (const JsonValue& item : *array) all.push_back(part(item));
  }
  return all;
}

std::optional<std::int64_t> Json::integer() const {
  if (value().is_number_unsigned() && value().get<std::uint64_t>() > INT64_MAX) return std::nullopt;
  if (value().is_number_integer()) return value().get<std::int64_t>();
  const std::optional<double> number = real();
  if (!number || std::abs(*number) > 0x1p53 || std::floor(*number) != *number) return std::nullopt;
  return static_cast<std::int64_t>(*number);
}

std::optional<double> Json::real() const {
  return value().is_number() ? std::optional(value().get<double>()) : std::nullopt;
}

std::optional<bool> Json::boolean() const {
  return value().is_boolean() ? std::optional(value().get<bool>()) : std::nullopt;
}

std::optional<std::string_view> Json::string() const {
  if (!value().is_string()) return std::nullopt;
  return value().get_ref<const std::string&>();
}

std::string Json::text() const { return to_json_text(value()); }

std::string Json::excerpt() const { return printable(text()); }

std::string json_string(std::string_view text) { return to_json_text(text); }

}  // namespace keel
