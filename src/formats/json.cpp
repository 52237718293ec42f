#include "formats/json.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "formats/json_tree.h"
#include "formats/wrong_file.h"
#include "os/files.h"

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

struct Size {
  std::int64_t depth = 0;
  std::size_t values = 1;
};

/// Takes no memory, so that a text is refused before its tree is built.
Size measure(std::string_view text) {
  Size size;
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

/// Replaces the words that Python writes but JSON lacks.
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

}  // namespace

Result<Json> Json::parse(std::string_view text, std::string_view name) {
  KEEL_TRY(check_not_placeholder(std::as_bytes(std::span(text)), name));
  if (is_utf16(text)) return error(StatusCode::kBadData, "{} is saved as UTF-16. Save it as UTF-8.", name);
  if (text.size() > kMaxBytes) {
    return error(StatusCode::kOutOfRange, "{} is larger than the limit of {}", name, format_bytes(kMaxBytes));
  }
  if (measure(text).depth > kMaxDepth)
    return damaged_file(name, fmt::format("its JSON is nested more than {} deep", kMaxDepth));
  Result<JsonTree> tree = JsonTree::parse(to_strict_json(text), name);
  if (!tree.ok())
    return error(tree.status().code(), "{}. Correct it, or download it again.", tree.status().message());
  return Json(std::make_shared<const JsonTree>(*std::move(tree)));
}

Result<Json> Json::parse_message(std::string_view text, std::string_view name, std::size_t max_values) {
  if (text.empty()) return error(kInvalid, "{} is empty, and must be JSON", name);
  if (is_utf16(text)) return error(kInvalid, "{} is in UTF-16, and must be UTF-8", name);
  // The parser would take it for the end.
  if (text.find('\0') != std::string_view::npos) return error(kInvalid, "{} holds a zero byte", name);
  const Size size = measure(text);
  if (size.depth > kMaxDepth) return error(kInvalid, "{} is nested more than {} deep", name, kMaxDepth);
  if (size.values > max_values) return error(kInvalid, "{} has more than {} values", name, max_values);
  Result<JsonTree> tree = JsonTree::parse(text, name);
  if (tree.status().code() == StatusCode::kBadData) return Status(kInvalid, tree.status().message());
  KEEL_TRY(tree.status());
  return Json(std::make_shared<const JsonTree>(*std::move(tree)));
}

Result<Json> Json::read(const std::string& path) {
  KEEL_ASSIGN(const std::string text, read_file(path, kMaxBytes));
  return parse(text, path);
}

template <class T>
const T* Json::as() const {
  return value_ ? std::get_if<T>(&value_->value) : nullptr;
}

bool Json::is_null() const { return !value_ || as<std::monostate>() != nullptr; }
bool Json::is_object() const { return as<JsonTree::Object>() != nullptr; }
bool Json::is_array() const { return as<JsonTree::Array>() != nullptr; }

Json Json::operator[](std::string_view key) const {
  const auto* object = as<JsonTree::Object>();
  if (object == nullptr) return {};
  const auto found = object->find(key);
  return found == object->end() ? Json() : part(found->second);
}

std::vector<std::pair<std::string_view, Json>> Json::members() const {
  std::vector<std::pair<std::string_view, Json>> out;
  if (const auto* object = as<JsonTree::Object>()) {
    out.reserve(object->size());
    for (const auto& [key, value] : *object) out.emplace_back(key, part(value));
  }
  return out;
}

std::vector<std::pair<std::string_view, Json>> Json::members_as_written() const {
  std::vector<std::pair<std::string_view, Json>> out;
  if (const auto* object = as<JsonTree::Object>()) {
    out.reserve(object->size());
    for (const auto* member : JsonTree::as_written(*object))
      out.emplace_back(member->first, part(member->second));
  }
  return out;
}

Json Json::element(std::size_t index) const {
  const auto* array = as<JsonTree::Array>();
  return array != nullptr && index < array->size() ? part((*array)[index]) : Json();
}

bool Json::contains(std::string_view key) const { return (*this)[key].value_ != nullptr; }

std::vector<Json> Json::elements() const {
  std::vector<Json> out;
  if (const auto* array = as<JsonTree::Array>()) {
    out.reserve(array->size());
    for (const JsonTree& value : *array) out.push_back(part(value));
  }
  return out;
}

std::optional<std::int64_t> Json::integer() const {
  if (const auto* number = as<std::int64_t>()) return *number;
  if (const auto* number = as<std::uint64_t>()) {
    if (!std::in_range<std::int64_t>(*number)) return std::nullopt;
    return static_cast<std::int64_t>(*number);
  }
  const auto* number = as<double>();
  if (number == nullptr || std::abs(*number) > 0x1p53 || std::floor(*number) != *number) return std::nullopt;
  return static_cast<std::int64_t>(*number);
}

std::optional<double> Json::real() const {
  if (const auto* number = as<std::int64_t>()) return static_cast<double>(*number);
  if (const auto* number = as<std::uint64_t>()) return static_cast<double>(*number);
  if (const auto* number = as<double>()) return *number;
  return std::nullopt;
}

std::optional<bool> Json::boolean() const {
  if (const auto* value = as<bool>()) return *value;
  return std::nullopt;
}

std::optional<std::string_view> Json::string() const {
  if (const auto* text = as<std::string>()) return *text;
  return std::nullopt;
}

std::string Json::text() const {
  if (!value_) return "null";
  std::string out;
  value_->print(out);
  return out;
}

std::string Json::excerpt() const { return printable(text()); }

}  // namespace keel::formats
