#include "grammar/characters.h"

#include <algorithm>

#include "base/utf8.h"

namespace keel::grammar {
namespace {

/// Cuts the range until its characters are all combinations of some ranges of bytes.
void add_utf8(Rules& rules, char32_t first, char32_t last, std::vector<RuleId>& out) {
  const auto cut_after = [&](char32_t border) {
    if (first > border || border >= last) return false;
    add_utf8(rules, first, border, out);
    add_utf8(rules, border + 1, last, out);
    return true;
  };
  if (cut_after(0x7FF) || cut_after(0xD7FF) || cut_after(0xDFFF) || cut_after(0xFFFF)) return;
  if (first >= 0xD800 && first <= 0xDFFF) return;
  for (const char32_t tail : {0x3FU, 0xFFFU, 0x3FFFFU}) {
    if ((first | tail) == (last | tail)) break;
    if ((first & tail) != 0 && cut_after(first | tail)) return;
    if ((last & tail) != tail && cut_after((last & ~tail) - 1)) return;
  }
  std::string low;
  std::string high;
  text::append_utf8(first, low);
  text::append_utf8(last, high);
  std::vector<RuleId> bytes(low.size());
  for (std::size_t i = 0; i < low.size(); ++i) bytes[i] = rules.byte_from(low[i], high[i]);
  out.push_back(rules.sequence(std::move(bytes)));
}

}  // namespace

CharacterSet complement(CharacterSet set) {
  std::ranges::sort(set);
  CharacterSet others;
  char32_t next = 0;
  for (const auto& [first, last] : set) {
    if (first > next) others.emplace_back(next, first - 1);
    next = std::max<char32_t>(next, last + 1);
  }
  if (next <= kLastCodePoint) others.emplace_back(next, kLastCodePoint);
  return others;
}

RuleId utf8_character(Rules& rules, const CharacterSet& set) {
  constexpr char32_t kLastAscii = 0x7F;
  ByteSet ascii;
  std::vector<RuleId> forms;
  for (const auto& [first, last] : complement(complement(set))) {
    for (char32_t code = first; code <= std::min(last, kLastAscii); ++code) ascii.set(code);
    if (last > kLastAscii) add_utf8(rules, std::max<char32_t>(first, kLastAscii + 1), last, forms);
  }
  if (ascii.any()) forms.push_back(rules.byte_of(ascii));
  return forms.size() == 1 ? forms.front() : rules.choice(std::move(forms));
}

}  // namespace keel::grammar
