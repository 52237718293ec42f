#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

// The one way to standard error. Any thread may use it, and it needs no memory.

namespace keel::cli {

/// A part of a message.
struct Span {
  enum class Kind : std::uint8_t {
    kOwn,   ///< The program's own bytes, which may steer the terminal.
    kLine,  ///< Whatever a terminal would obey is escaped, and so is a line break.
    kText,  ///< Controls are escaped, except line breaks and tabs.
  };
  Kind kind;
  std::string_view text;
};

void write_to_error_stream(std::initializer_list<Span> message) noexcept;

/// For a server, which must go on even if nobody reads its log. From now on, a message that finds the stream
/// full is dropped after a short wait. The next one that gets through says how many were.
void drop_unread_messages() noexcept;

/// Whether a terminal would obey this character of a text, in which line breaks and tabs are ordinary.
bool is_unsafe_in_text(char32_t code);

}  // namespace keel::cli
