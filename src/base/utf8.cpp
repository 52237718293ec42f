#include "base/utf8.h"

namespace keel::text {

// Follows table 3-7 of the Unicode standard, "Well-Formed UTF-8 Byte Sequences".
Utf8Character first_character(std::string_view text) {
  using Form = Utf8Character::Form;
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return {Form::kValid, 1, lead};
  if (lead < 0xC2 || lead > 0xF4) return {Form::kInvalid, 1};

  const std::size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  unsigned lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  unsigned highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  char32_t code_point = lead & (0x7FU >> length);
  for (std::size_t i = 1; i < length; ++i) {
    if (i == text.size()) return {Form::kCutShort, i};
    const auto byte = static_cast<unsigned char>(text[i]);
    if (byte < lowest || byte > highest) return {Form::kInvalid, i};
    code_point = (code_point << 6) | (byte & 0x3FU);
    lowest = 0x80;
    highest = 0xBF;
  }
  return {Form::kValid, length, code_point};
}

std::size_t valid_utf8_prefix(std::string_view text) {
  std::size_t length = 0;
  while (length < text.size()) {
    const Utf8Character next = first_character(text.substr(length));
    if (!next.valid()) break;
    length += next.length;
  }
  return length;
}

std::size_t count_characters(std::string_view text) {
  std::size_t count = 0;
  for (const char byte : text) count += (byte & 0xC0) != 0x80 ? 1 : 0;
  return count;
}

void append_utf8(char32_t code_point, std::string& out) {
  if (code_point < 0x80) {
    out += static_cast<char>(code_point);
    return;
  }
  const int continuations = code_point < 0x800 ? 1 : code_point < 0x10000 ? 2 : 3;
  out += static_cast<char>((0xFF80U >> continuations) | (code_point >> (6 * continuations)));
  for (int i = continuations - 1; i >= 0; --i) {
    out += static_cast<char>(0x80U | ((code_point >> (6 * i)) & 0x3FU));
  }
}

std::string_view Utf8Stream::push(std::string_view bytes) {
  pending_ += bytes;
  ready_.clear();
  std::string_view rest = pending_;
  while (!rest.empty()) {
    const Utf8Character next = first_character(rest);
    if (next.form == Utf8Character::Form::kCutShort) break;
    ready_ += next.valid() ? rest.substr(0, next.length) : kReplacementCharacter;
    rest.remove_prefix(next.length);
  }
  pending_.erase(0, pending_.size() - rest.size());
  return ready_;
}

std::string_view Utf8Stream::finish() {
  if (pending_.empty()) return {};
  pending_.clear();
  return kReplacementCharacter;
}

}  // namespace keel::text
