#include "tokenizer/spelling.h"

#include <array>
#include <charconv>

#include "base/utf8.h"

namespace keel::text {
namespace {

/// Printable Latin-1 bytes are their own characters. The other 68 take U+0100 onward, in order.
constexpr auto kCharacterOfByte = [] {
  std::array<char32_t, 256> characters{};
  char32_t next_spare = 0x100;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    characters[byte] = printable ? byte : next_spare++;
  }
  return characters;
}();

/// -1 for a character that stands for no byte.
constexpr auto kByteOfCharacter = [] {
  std::array<std::int16_t, 256 + 68> bytes{};
  bytes.fill(-1);
  for (std::int16_t byte = 0; byte < 256; ++byte) bytes[kCharacterOfByte[byte]] = byte;
  return bytes;
}();

}  // namespace

void append_with_spaces(std::string_view spelling, std::string& out) {
  for (std::size_t at = 0; (at = spelling.find(kSpaceSymbol)) != std::string_view::npos;) {
    out.append(spelling.substr(0, at)).push_back(' ');
    spelling.remove_prefix(at + kSpaceSymbol.size());
  }
  out += spelling;
}

std::optional<std::uint8_t> parse_byte_token(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || spelling.back() != '>') return std::nullopt;
  std::uint8_t byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return std::nullopt;
  return byte;
}

std::string byte_level_spelling(std::string_view bytes) {
  std::string spelling;
  for (const char byte : bytes) append_utf8(kCharacterOfByte[static_cast<unsigned char>(byte)], spelling);
  return spelling;
}

bool append_byte_level_bytes(std::string_view spelling, std::string& out) {
  const std::size_t size_before = out.size();
  while (!spelling.empty()) {
    const Utf8Character next = first_character(spelling);
    if (!next.valid() || next.code_point >= kByteOfCharacter.size() ||
        kByteOfCharacter[next.code_point] < 0) {
      out.resize(size_before);
      return false;
    }
    out += static_cast<char>(kByteOfCharacter[next.code_point]);
    spelling.remove_prefix(next.length);
  }
  return true;
}

}  // namespace keel::text
