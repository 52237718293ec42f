#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace keel::jinja {

/// Who wrote a byte.
enum class Author : std::uint8_t { kUser, kModel, kTemplate };

/// A string whose every byte keeps its author, through all that a template does to it.
class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes, Author author = Author::kTemplate) { append(bytes, author); }

  std::string_view view() const { return bytes_; }
  std::size_t size() const { return bytes_.size(); }
  Author author(std::size_t at) const { return static_cast<Author>(authors_[at]); }

  void append(std::string_view bytes, Author author = Author::kTemplate);
  void append(const Text& other, std::size_t begin = 0, std::size_t size = std::string::npos);
  Text part(std::size_t begin, std::size_t size = std::string::npos) const;

  /// Where each character starts, and then the size. A damaged one counts as a character.
  std::vector<std::uint32_t> borders() const;
  /// In linear time; npos if it is absent.
  std::size_t find(std::string_view needle, std::size_t from = 0) const;

 private:
  void make_room(std::size_t more) const;

  std::string bytes_;
  std::string authors_;
};

}  // namespace keel::jinja
