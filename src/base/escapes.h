#pragma once

#include <fmt/core.h>

#include <array>
#include <cstdio>
#include <string>
#include <string_view>

#include "base/utf8.h"

namespace keel::text {

/// Passes the text to `write` in pieces, with an escape such as \x1b or \u202e in place of each character
/// that `is_unsafe`, and of each byte that is no part of a character. It allocates nothing.
template <class Predicate, class Write>
void write_escaped(std::string_view text, Predicate is_unsafe, Write write) {
  std::size_t plain = 0;
  while (plain < text.size()) {
    const Utf8Character next = first_character(text.substr(plain));
    if (next.valid() && !is_unsafe(next.code_point)) {
      plain += next.length;
      continue;
    }
    std::array<char, 12> escape{};
    const bool is_byte = !next.valid() || next.length == 1;
    const int length =
        is_byte
            ? std::snprintf(escape.data(), escape.size(), "\\x%02x", static_cast<unsigned char>(text[plain]))
            : std::snprintf(escape.data(), escape.size(), "\\u%04x", static_cast<unsigned>(next.code_point));
    write(text.substr(0, plain));
    write(std::string_view(escape.data(), static_cast<std::size_t>(length)));
    text.remove_prefix(plain + (is_byte ? 1 : next.length));
    plain = 0;
  }
  write(text);
}

template <class Predicate>
std::string escaped(std::string_view text, Predicate is_unsafe) {
  std::string out;
  write_escaped(text, is_unsafe, [&](std::string_view piece) { out += piece; });
  return out;
}

}  // namespace keel::text
