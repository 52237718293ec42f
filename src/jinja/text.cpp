#include "jinja/text.h"

#include <cstring>

#include "base/utf8.h"
#include "jinja/failure.h"

namespace keel::jinja {

void Text::make_room(std::size_t more) const {
  if (more > kMaxBytes - size()) beyond_limit("bytes of output or in one value", kMaxBytes);
  spend(more / kBytesPerStep);
}

void Text::append(std::string_view bytes, Author author) {
  make_room(bytes.size());
  bytes_ += bytes;
  authors_.append(bytes.size(), static_cast<char>(author));
}

void Text::append(const Text& other, std::size_t begin, std::size_t size) {
  make_room(other.view().substr(begin, size).size());
  bytes_.append(other.bytes_, begin, size);
  authors_.append(other.authors_, begin, size);
}

Text Text::part(std::size_t begin, std::size_t size) const {
  Text result;
  result.append(*this, begin, size);
  return result;
}

std::vector<std::uint32_t> Text::borders() const {
  spend_on_bytes(4 * size());
  std::vector<std::uint32_t> starts = {0};
  while (starts.back() < size())
    starts.push_back(starts.back() + text::first_character(view().substr(starts.back())).length);
  return starts;
}

std::size_t Text::find(std::string_view needle, std::size_t from) const {
  const void* found = memmem(bytes_.data() + from, size() - from, needle.data(), needle.size());
  const std::size_t at =
      found != nullptr ? static_cast<const char*>(found) - bytes_.data() : std::string::npos;
  spend_on_bytes(std::min(at, size()) - from + needle.size());
  return at;
}

}  // namespace keel::jinja
