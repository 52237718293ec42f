#pragma once

#include <string>
#include <string_view>
#include <vector>

// *Markup* is the text that a format puts around reasoning, content and calls. It is compared and matched by
// its *atoms*, whatever white space is between them. An atom is a tag such as <think> or [ARGS], a word, a
// hole, or any other character.

namespace keel::chat {

// A hole stands for text that differs from call to call.
inline constexpr char kNameHole = '\x01';  ///< The tool's name.
inline constexpr char kWordHole = '\x02';  ///< An id, a number or a type, which Keel passes over.

/// They point into the text.
std::vector<std::string_view> atoms_of(std::string_view markup);
bool is_tag(std::string_view atom);
bool starts_with_tag(std::string_view markup);
inline bool is_blank(std::string_view markup) {
  return markup.find_first_not_of(" \t\r\n") == std::string_view::npos;
}
inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// The start of the first, up to the end of the last atom that the second starts with too.
std::string_view common_start(std::string_view first, std::string_view second);
/// Likewise, from the first atom that both end with.
std::string_view common_end(std::string_view first, std::string_view second);
bool has_end(std::string_view text, std::string_view end);
/// The text without that part, or all of it if it does not have the part there.
std::string_view without_start(std::string_view text, std::string_view start);
std::string_view without_end(std::string_view text, std::string_view end);

std::string replaced(std::string_view text, std::string_view part, std::string_view replacement);

}  // namespace keel::chat
