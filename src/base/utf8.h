#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace keel::text {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

struct Utf8Character {
  enum class Form : std::uint8_t { kValid, kInvalid, kCutShort };

  Form form = Form::kInvalid;
  /// At least 1. If not valid, the longest start that a valid character could have.
  std::size_t length = 1;
  char32_t code_point = 0;  ///< Only if valid.

  bool valid() const { return form == Form::kValid; }
};

/// The character that a non-empty text starts with.
Utf8Character first_character(std::string_view text);

/// The length of the longest prefix that is valid UTF-8.
std::size_t valid_utf8_prefix(std::string_view text);

/// Counts the bytes that start one.
std::size_t count_characters(std::string_view text);

/// Whether a terminal would obey the character instead of showing it: a C0 or C1 control, or DEL.
constexpr bool is_control(char32_t code) { return code < 0x20 || (code >= 0x7F && code < 0xA0); }

/// Whether the character is a control, or can reorder or break the line around it.
constexpr bool can_disguise(char32_t code) {
  return is_control(code) || code == 0x61C || code == 0x200E || code == 0x200F ||
         (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
}

/// For a code point up to U+10FFFF that is not a surrogate.
void append_utf8(char32_t code_point, std::string& out);

/// Turns bytes that arrive in arbitrary pieces into valid UTF-8. An unfinished character is held
/// back, and a damaged one becomes U+FFFD. The result does not depend on where the pieces end.
class Utf8Stream {
 public:
  /// The text that these bytes complete, possibly empty. Valid until the next call.
  std::string_view push(std::string_view bytes);
  /// U+FFFD if a character was left unfinished, else nothing. The stream can then be used afresh.
  std::string_view finish();

 private:
  std::string pending_;
  std::string ready_;
};

}  // namespace keel::text
