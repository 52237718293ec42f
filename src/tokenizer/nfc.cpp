#include "tokenizer/nfc.h"

#include <utf8proc.h>

#include <vector>

#include "base/utf8.h"

namespace keel::text {
namespace {

constexpr auto kComposing = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);
/// utf8proc takes quadratic time to sort a run of marks.
constexpr int kLongestRunOfMarks = 256;

void append_composed(std::string_view valid, std::vector<utf8proc_int32_t>& points, std::string& out) {
  const auto decompose = [&] {
    return utf8proc_decompose(reinterpret_cast<const utf8proc_uint8_t*>(valid.data()), std::ssize(valid),
                              points.data(), std::ssize(points), kComposing);
  };
  utf8proc_ssize_t count = decompose();
  if (count > std::ssize(points)) {
    points.resize(static_cast<std::size_t>(count));
    count = decompose();
  }
  count = utf8proc_normalize_utf32(points.data(), count, kComposing);
  for (utf8proc_ssize_t i = 0; i < count; ++i) append_utf8(static_cast<char32_t>(points[i]), out);
}

bool is_mark(char32_t point) {
  const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(point));
  return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC;
}

}  // namespace

std::string to_nfc(std::string_view text) {
  std::string out;
  std::vector<utf8proc_int32_t> points;
  while (!text.empty()) {
    // An ASCII character joins nothing before it, so a piece ends at the next one.
    const Utf8Character next = first_character(text);
    std::size_t end = next.length;
    for (int marks = 0; next.valid() && end < text.size() && marks < kLongestRunOfMarks;) {
      const Utf8Character after = first_character(text.substr(end));
      if (!after.valid() || after.length == 1) break;
      marks = is_mark(after.code_point) ? marks + 1 : 0;
      end += after.length;
    }
    if (next.valid() && end > 1) {
      append_composed(text.substr(0, end), points, out);
    } else {
      out += text.substr(0, end);
    }
    text.remove_prefix(end);
  }
  return out;
}

}  // namespace keel::text
