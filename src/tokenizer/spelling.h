#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// How vocabularies write the bytes that their tokens stand for.

namespace keel::text {

/// U+2581, which SentencePiece writes for a space.
inline constexpr std::string_view kSpaceSymbol = "\xE2\x96\x81";

/// Appends the text with a space for each kSpaceSymbol.
void append_with_spaces(std::string_view spelling, std::string& out);

/// The byte of a SentencePiece byte token, such as "<0x0A>".
std::optional<std::uint8_t> parse_byte_token(std::string_view spelling);

/// Byte-level BPE writes each byte as a printable character: a space is "Ġ".
std::string byte_level_spelling(std::string_view bytes);

/// Appends the bytes of a byte-level spelling. If it is not one, returns false and appends nothing.
bool append_byte_level_bytes(std::string_view spelling, std::string& out);

}  // namespace keel::text
