#include "chat/markup.h"

#include <algorithm>
#include <cctype>

namespace keel::chat {
namespace {

bool is_letter(unsigned char byte) { return std::isalnum(byte) != 0 || byte == '_' || byte >= 0x80; }

std::size_t atom_length(std::string_view text) {
  if (text.front() == '<') {
    const std::size_t end = text.find_first_of("<> \t\r\n\x01\x02", 1);
    if (end != std::string_view::npos && end > 1 && text[end] == '>') return end + 1;
  }
  if (text.front() == '[') {
    const std::size_t end = text.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ_/", 1);
    if (end != std::string_view::npos && end > 2 && text[end] == ']') return end + 1;
  }
  return std::max<std::size_t>(std::ranges::find_if_not(text, is_letter) - text.begin(), 1);
}

}  // namespace

std::vector<std::string_view> atoms_of(std::string_view markup) {
  std::vector<std::string_view> atoms;
  while (!is_blank(markup)) {
    markup.remove_prefix(markup.find_first_not_of(" \t\r\n"));
    markup.remove_prefix(atoms.emplace_back(markup.substr(0, atom_length(markup))).size());
  }
  return atoms;
}

bool is_tag(std::string_view atom) { return atom.size() > 2 && (atom.front() == '<' || atom.front() == '['); }

bool starts_with_tag(std::string_view markup) {
  return !is_blank(markup) && is_tag(atoms_of(markup).front());
}

std::string_view common_start(std::string_view first, std::string_view second) {
  const std::vector<std::string_view> own = atoms_of(first);
  const std::vector<std::string_view> other = atoms_of(second);
  const auto end = std::ranges::mismatch(own, other).in1;
  return end == own.begin() ? first.substr(0, 0) : std::string_view(first.begin(), (end - 1)->end());
}

std::string_view common_end(std::string_view first, std::string_view second) {
  const std::vector<std::string_view> own = atoms_of(first);
  const std::vector<std::string_view> other = atoms_of(second);
  const auto start = std::mismatch(own.rbegin(), own.rend(), other.rbegin(), other.rend()).first.base();
  return start == own.end() ? first.substr(first.size()) : std::string_view(start->begin(), first.end());
}

bool has_end(std::string_view text, std::string_view end) {
  return !is_blank(end) && atoms_of(common_end(text, end)).size() == atoms_of(end).size();
}

std::string_view without_start(std::string_view text, std::string_view start) {
  const std::string_view common = common_start(text, start);
  return atoms_of(common).size() == atoms_of(start).size() ? text.substr(common.size()) : text;
}

std::string_view without_end(std::string_view text, std::string_view end) {
  return has_end(text, end) ? text.substr(0, text.size() - common_end(text, end).size()) : text;
}

std::string replaced(std::string_view text, std::string_view part, std::string_view replacement) {
  std::string out;
  for (std::size_t at = text.find(part); at != std::string_view::npos; at = text.find(part)) {
    out.append(text.substr(0, at)).append(replacement);
    text.remove_prefix(at + part.size());
  }
  return out.append(text);
}

}  // namespace keel::chat
