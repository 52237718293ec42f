#include "tokenizer/character_map.h"

#include <utf8proc.h>

#include <algorithm>

#include "base/byte_order.h"
#include "base/errors.h"
#include "base/utf8.h"

namespace keel::text {

Result<CharacterMap> CharacterMap::parse(std::span<const std::byte> bytes) {
  constexpr std::size_t kUnit = sizeof(std::uint32_t);
  constexpr std::size_t kLongestReplacement = 64;  // NFKC's longest has 33 bytes.
  CharacterMap map;
  if (bytes.empty()) return map;
  const std::size_t size = bytes.size() < kUnit ? 0 : load<std::uint32_t>(bytes.data(), std::endian::little);
  if (size == 0 || size % kUnit != 0 || size > bytes.size() - kUnit)
    return error(StatusCode::kBadData, "the normalizer's table of {} bytes is cut short", bytes.size());
  for (std::size_t at = kUnit; at <= size; at += kUnit)
    map.units_.push_back(load<std::uint32_t>(&bytes[at], std::endian::little));
  std::size_t run = 0;
  for (const std::byte byte : bytes.subspan(kUnit + size)) {
    run = byte == std::byte{0} ? 0 : run + 1;
    if (run > kLongestReplacement)
      return error(StatusCode::kBadData, "the normalizer replaces a character by over {} bytes",
                   kLongestReplacement);
    map.replacements_ += static_cast<char>(byte);
  }
  return map;
}

std::optional<std::string_view> CharacterMap::find(std::string_view text) const {
  // A unit has a label in its low byte, a flag for a leaf in bit 8, and then the offset of its children. A
  // leaf has its top bit set, above the value.
  constexpr std::uint32_t kTopBit = 1U << 31;
  const auto unit_at = [&](std::size_t place) { return place < units_.size() ? units_[place] : ~0U; };
  const auto offset_of = [](std::uint32_t unit) { return unit >> 10 << ((unit & 0x200) >> 6); };
  std::size_t place = offset_of(unit_at(0));
  for (const unsigned char byte : text) {
    const std::uint32_t unit = unit_at(place ^= byte);
    if (byte == 0 || (unit & (kTopBit | 0xFF)) != byte) break;
    place ^= offset_of(unit);
    if ((unit & 0x100) != 0)
      return replacements_.c_str() + std::min<std::size_t>(unit_at(place) & ~kTopBit, replacements_.size());
  }
  return std::nullopt;
}

void CharacterMap::append_grapheme(std::string_view grapheme, std::string& out) const {
  constexpr std::size_t kLongestWhole = 5;
  if (const auto whole = grapheme.size() <= kLongestWhole ? find(grapheme) : std::nullopt) {
    out += *whole;
    return;
  }
  while (!grapheme.empty()) {
    const Utf8Character next = first_character(grapheme);
    const std::string_view character = next.valid() ? grapheme.substr(0, next.length) : kReplacementCharacter;
    out += find(character).value_or(character);
    grapheme.remove_prefix(next.length);
  }
}

std::string CharacterMap::apply(std::string_view text) const {
  std::string out;
  std::size_t start = 0;
  utf8proc_int32_t previous = 0;
  utf8proc_int32_t state = 0;
  for (std::size_t at = 0; at < text.size();) {
    const Utf8Character next = first_character(text.substr(at));
    const auto code = static_cast<utf8proc_int32_t>(next.valid() ? next.code_point : 0);
    if (at > 0 && utf8proc_grapheme_break_stateful(previous, code, &state)) {
      append_grapheme(text.substr(start, at - start), out);
      start = at;
    }
    previous = code;
    at += next.length;
  }
  append_grapheme(text.substr(start), out);
  return out;
}

}  // namespace keel::text
