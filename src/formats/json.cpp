#include "formats/json.h"

#include <nlohmann/json.hpp>

#include <cmath>

#include "base/errors.h"
#include "base/files.h"
#include "formats/wrong_file.h"

namespace keel::formats {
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

/// Checks the depth, and replaces the words that Python writes but JSON lacks.
Result<std::string> to_strict_json(std::string_view text, std::string_view name) {
  std::string strict;
  strict.reserve(text.size());
  std::size_t copied = 0;
  std::int64_t depth = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter == '"') {
      i = end_of_string(text, i);
    } else if (letter == ']' || letter == '}') {
      --depth;
    } else if ((letter == '[' || letter == '{') && ++depth > Json::kMaxDepth) {
      return damaged_file(name, fmt::format("its JSON is nested more than {} deep", Json::kMaxDepth));
    } else if (const std::size_t length = non_finite_length(text.substr(i))) {
      strict.append(text.substr(copied, i - copied)).append("null");
      copied = i + length;
      i = copied - 1;
    }
  }
  strict.append(text.substr(copied));
  return strict;
}

/// The library's message without its error number and its quotation of the input.
std::string describe(const nlohmann::json::exception& failure) {
  std::string_view message = failure.what();
  message.remove_prefix(message.find(' ') + 1);
  return printable(message.substr(0, std::min(message.find("; last read"), message.find("; expected"))));
}

}  // namespace

Result<Json> Json::parse(std::string_view text, std::string_view name) {
  KEEL_TRY(check_not_placeholder(std::as_bytes(std::span(text)), name));
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") ||
      text.substr(0, 2).find('\0') != std::string_view::npos) {
    return error(StatusCode::kBadData, "{} is saved as UTF-16. Save it as UTF-8.", name);
  }
  if (text.size() > kMaxBytes) {
    return error(StatusCode::kOutOfRange, "{} is larger than the limit of {}", name, format_bytes(kMaxBytes));
  }
  KEEL_ASSIGN(const std::string strict, to_strict_json(text, name));
  try {
    return Json(std::make_shared<const nlohmann::json>(nlohmann::json::parse(strict)));
  } catch (const nlohmann::json::exception& failure) {
    const auto* syntax = dynamic_cast<const nlohmann::json::parse_error*>(&failure);
    const bool ended = syntax != nullptr && syntax->byte > strict.size();
    return error(StatusCode::kBadData, "{} is {} ({}). Correct it, or download it again.", name,
                 ended ? "truncated" : "not valid JSON", describe(failure));
  }
}

Result<Json> Json::read(const std::string& path) {
  KEEL_ASSIGN(const std::string text, read_file(path, kMaxBytes));
  return parse(text, path);
}

const nlohmann::json& Json::raw() const {
  static const nlohmann::json kNull;
  return value_ ? *value_ : kNull;
}

bool Json::is_null() const { return raw().is_null(); }
bool Json::is_object() const { return raw().is_object(); }
bool Json::is_array() const { return raw().is_array(); }

Json Json::operator[](std::string_view key) const {
  const auto found = raw().find(key);
  return found == raw().end() ? Json() : part(*found);
}

std::vector<std::pair<std::string_view, Json>> Json::members() const {
  std::vector<std::pair<std::string_view, Json>> out;
  if (const auto* object = raw().get_ptr<const nlohmann::json::object_t*>()) {
    out.reserve(object->size());
    for (const auto& [key, value] : *object) out.emplace_back(key, part(value));
  }
  return out;
}

std::vector<Json> Json::elements() const {
  std::vector<Json> out;
  if (const auto* array = raw().get_ptr<const nlohmann::json::array_t*>()) {
    out.reserve(array->size());
    for (const nlohmann::json& value : *array) out.push_back(part(value));
  }
  return out;
}

std::optional<std::int64_t> Json::integer() const {
  if (raw().is_number_unsigned() && !std::in_range<std::int64_t>(raw().get<std::uint64_t>()))
    return std::nullopt;
  if (raw().is_number_integer()) return raw().get<std::int64_t>();
  const std::optional<double> number = real();
  if (!number || std::abs(*number) > 0x1p53 || std::floor(*number) != *number) return std::nullopt;
  return static_cast<std::int64_t>(*number);
}

std::optional<double> Json::real() const {
  if (!raw().is_number()) return std::nullopt;
  return raw().get<double>();
}

std::optional<bool> Json::boolean() const {
  if (!raw().is_boolean()) return std::nullopt;
  return raw().get<bool>();
}

std::optional<std::string_view> Json::string() const {
  if (!raw().is_string()) return std::nullopt;
  return raw().get_ref<const std::string&>();
}

std::string Json::excerpt() const { return printable(raw().dump()); }

}  // namespace keel::formats
