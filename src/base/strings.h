#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace keel {

/// The pieces between separators, empty ones included. They point into `text`.
std::vector<std::string_view> split(std::string_view text, char separator);

/// Without ASCII white space at either end.
std::string_view trim(std::string_view text);

/// The trimmed pieces between separators, without the blank ones. They point into `text`.
std::vector<std::string_view> list_items(std::string_view text, char separator = ',');

std::string ascii_lower(std::string_view text);

/// Undoes the escapes of a URL, such as %2F.
std::string percent_decoded(std::string_view text);

/// Two lower-case hexadecimal digits for each byte.
std::string to_hex(std::string_view bytes);

std::string to_base64(std::string_view bytes);
std::optional<std::string> from_base64(std::string_view text);

template <class Strings>
std::string join(const Strings& pieces, std::string_view separator) {
  std::string out;
  std::string_view between;
  for (const auto& piece : pieces) {
    out.append(between).append(piece);
    between = separator;
  }
  return out;
}

/// The number that the whole text spells, in any locale, or nothing.
template <class T>
std::optional<T> parse_number(std::string_view text) {
  T value{};
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (failure != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

}  // namespace keel
