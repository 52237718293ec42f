#include "os/text_file.h"

#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <memory>

#include "base/errors.h"
#include "base/utf8.h"
#include "os/files.h"

namespace keel::text {
namespace {

using namespace std::literals;

struct MarkedEncoding {
  std::string_view mark;
  const char* name;
};

// UTF-32LE's mark starts with that of UTF-16LE, so it comes first. A file without a mark is UTF-8.
constexpr MarkedEncoding kEncodings[] = {{"\xFF\xFE\0\0"sv, "UTF-32LE"}, {"\0\0\xFE\xFF"sv, "UTF-32BE"},
                                         {"\xFF\xFE"sv, "UTF-16LE"},     {"\xFE\xFF"sv, "UTF-16BE"},
                                         {"\xEF\xBB\xBF"sv, "UTF-8"},    {""sv, "UTF-8"}};

Status invalid_text(std::string_view before, std::string_view encoding) {
  return error(StatusCode::kBadData, "line {} is not valid {} text. Save it as UTF-8.",
               std::ranges::count(before, '\n') + 1, encoding);
}

Result<std::string> to_utf8(std::string_view bytes, const char* encoding) {
  iconv_t opened = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(opened) == -1)
    return system_failure(errno, "cannot decode "s + encoding);
  const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, iconv_close);
  std::string text(bytes.size() / 2 * 3 + 1, '\0');  // Two bytes become at most three.
  char* in = const_cast<char*>(bytes.data());        // iconv does not write to it.
  char* out = text.data();
  std::size_t unread = bytes.size();
  std::size_t room = text.size();
  iconv(converter.get(), &in, &unread, &out, &room);
  text.resize(text.size() - room);
  if (unread > 0) return invalid_text(text, encoding);
  return text;
}

}  // namespace

Status check_text(std::string_view text) {
  const std::size_t valid = std::min(valid_utf8_prefix(text), text.find('\0'));
  if (valid == text.size()) return {};
  if (text[valid] != '\0') return invalid_text(text.substr(0, valid), "UTF-8");
  return error(StatusCode::kBadData,
               "line {} has a NUL, as UTF-16 with no byte-order mark has. Save it as UTF-8.",
               std::ranges::count(text.substr(0, valid), '\n') + 1);
}

Result<std::string> decode_text_file(std::string_view bytes) {
  const MarkedEncoding& encoding = *std::ranges::find_if(
      kEncodings, [&](const MarkedEncoding& each) { return bytes.starts_with(each.mark); });
  KEEL_ASSIGN(std::string text, to_utf8(bytes.substr(encoding.mark.size()), encoding.name));
  if (text.find('\n') == std::string::npos) std::replace(text.begin(), text.end(), '\r', '\n');
  std::size_t kept = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
  }
  text.resize(kept);
  KEEL_TRY(check_text(text));
  return text;
}

Result<std::string> read_prompt_file(const std::string& path) {
  KEEL_ASSIGN(const std::string bytes, read_file(path, kMaxTextBytes));
  Result<std::string> text = decode_text_file(bytes);
  if (!text.ok()) return text.status().within(path);
  if (text->ends_with('\n')) text->pop_back();
  return text;
}

}  // namespace keel::text
