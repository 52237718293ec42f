#include "os/text_file.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/byte_order.h"
#include "base/errors.h"
#include "base/utf8.h"
#include "keel/base/log.h"
#include "os/files.h"

namespace keel::text {
namespace {

using namespace std::string_view_literals;

struct WideEncoding {
  std::string_view name;
  std::string_view mark;  ///< As long as one code unit.
  std::endian order;
};

// The UTF-32LE mark starts with the UTF-16LE one, so it comes first.
constexpr std::array kWideEncodings = {
    WideEncoding{"UTF-32", "\xFF\xFE\0\0"sv, std::endian::little},
    WideEncoding{"UTF-32", "\0\0\xFE\xFF"sv, std::endian::big},
    WideEncoding{"UTF-16", "\xFF\xFE"sv, std::endian::little},
    WideEncoding{"UTF-16", "\xFE\xFF"sv, std::endian::big},
};

Result<std::string> from_wide(std::string_view bytes, const WideEncoding& encoding) {
  const std::size_t width = encoding.mark.size();
  if (bytes.size() % width != 0) {
    return error(StatusCode::kBadData, "the {} text is truncated inside a character. Save it again as UTF-8.",
                 encoding.name);
  }
  const auto unit = [&](std::size_t at) -> char32_t {
    if (at >= bytes.size()) return 0;
    return width == 2 ? load<std::uint16_t>(&bytes[at], encoding.order)
                      : load<std::uint32_t>(&bytes[at], encoding.order);
  };
  std::string text;
  for (std::size_t at = width; at < bytes.size(); at += width) {
    char32_t code_point = unit(at);
    if (width == 2 && (code_point & 0xFC00) == 0xD800 && (unit(at + 2) & 0xFC00) == 0xDC00) {
      at += 2;
      code_point = 0x10000 + ((code_point & 0x3FF) << 10) + (unit(at) & 0x3FF);
    }
    if (code_point > 0x10FFFF || (code_point >= 0xD800 && code_point <= 0xDFFF)) {
      return error(StatusCode::kBadData, "the {} text is damaged at byte {}. Save it again as UTF-8.",
                   encoding.name, at);
    }
    append_utf8(code_point, text);
  }
  return text;
}

/// In UTF-16, every second byte of text that is mostly Latin is zero.
bool looks_like_utf16(std::string_view bytes) {
  if (bytes.size() < 4 || bytes.size() % 2 != 0) return false;
  std::array<std::size_t, 2> zeros{};
  for (std::size_t i = 0; i < bytes.size(); ++i) zeros[i % 2] += bytes[i] == '\0' ? 1 : 0;
  const auto [fewer, more] = std::minmax(zeros[0], zeros[1]);
  return more > bytes.size() / 4 && fewer <= more / 8;
}

Result<std::string> to_utf8(std::string_view bytes) {
  constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";
  if (bytes.starts_with(kUtf8Mark)) return std::string(bytes.substr(kUtf8Mark.size()));
  for (const WideEncoding& encoding : kWideEncodings) {
    if (bytes.starts_with(encoding.mark)) return from_wide(bytes, encoding);
  }
  if (looks_like_utf16(bytes)) {
    return error(StatusCode::kBadData,
                 "the text looks like UTF-16 with no byte-order mark. Save it as UTF-8.");
  }
  return std::string(bytes);
}

}  // namespace

Result<std::string> decode_text_file(std::string_view bytes) {
  KEEL_ASSIGN(std::string text, to_utf8(bytes));
  if (text.find('\n') == std::string::npos) std::replace(text.begin(), text.end(), '\r', '\n');
  std::size_t kept = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
  }
  text.resize(kept);
  return text;
}

Result<std::string> read_prompt_file(const std::string& path) {
  KEEL_ASSIGN(const std::string bytes, read_file(path, kMaxTextBytes));
  Result<std::string> text = decode_text_file(bytes);
  if (!text.ok()) return text.status().within(path);
  if (const std::size_t valid = valid_utf8_prefix(*text); valid < text->size()) {
    const std::string_view before = std::string_view(*text).substr(0, valid);
    log_message(
        LogLevel::kWarning,
        fmt::format("{}: line {} is not valid UTF-8, so the model will misread it. Save the file as UTF-8.",
                    path, std::count(before.begin(), before.end(), '\n') + 1));
  }
  if (text->ends_with('\n')) text->pop_back();
  return text;
}

}  // namespace keel::text
