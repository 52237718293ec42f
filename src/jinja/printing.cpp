#include "jinja/printing.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>

#include "base/utf8.h"
#include "jinja/failure.h"

namespace keel::jinja {
namespace {

std::string number_text(const Value& value) {
  if (const auto* whole = value.as<std::int64_t>()) return std::to_string(*whole);
  const std::string digits = fmt::format("{}", *value.as<double>());
  return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
}

/// `escape(character)` gives what stands for it, or nothing if it stays. Python's repr and JSON share the
/// rest.
template <class Escape>
void quote(const Text& string, char mark, Text& out, Escape escape) {
  spend_on_bytes(4 * string.size());
  out.append({&mark, 1});
  for (std::size_t at = 0; at < string.size();) {
    const text::Utf8Character next = text::first_character(string.view().substr(at));
    const char32_t point = next.valid() ? next.code_point : U'\uFFFD';
    std::string escaped;
    if (point == U'\\' || point == static_cast<char32_t>(mark)) {
      escaped = {'\\', static_cast<char>(point)};
    } else if (point == U'\n' || point == U'\r' || point == U'\t') {
      escaped = point == U'\n' ? "\\n" : point == U'\r' ? "\\r" : "\\t";
    } else {
      escaped = escape(static_cast<std::uint32_t>(point));
    }
    out.append(escaped.empty() ? string.view().substr(at, next.length) : escaped, string.author(at));
    at += next.length;
  }
  out.append({&mark, 1});
}

std::string python_escape(std::uint32_t point) {
  const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(point));
  if (point == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS)) return {};
  return point < 0x100     ? fmt::format("\\x{:02x}", point)
         : point < 0x10000 ? fmt::format("\\u{:04x}", point)
                           : fmt::format("\\U{:08x}", point);
}

std::string json_escape(std::uint32_t point, bool ascii) {
  if (point == '\b' || point == '\f') return point == '\b' ? "\\b" : "\\f";
  if (point >= ' ' && (point < 0x7F || !ascii)) return {};
  if (point < 0x10000) return fmt::format("\\u{:04x}", point);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (point >> 10), 0xDC00 + (point & 0x3FF));
}

void represent(const Value& value, Text& out) {
  if (!value.is<Text>()) return value.is<Undefined>() ? out.append("Undefined") : print(value, out);
  const std::string_view string = value.text().view();
  const bool has_only_single =
      string.find('\'') != std::string::npos && string.find('"') == std::string::npos;
  quote(value.text(), has_only_single ? '"' : '\'', out, python_escape);
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  void write(const Value& value) {
    spend(1);
    if (value.is<Text>()) {
      quote(value.text(), '"', out, [&](std::uint32_t point) { return json_escape(point, style_.ascii); });
    } else if (const auto* list = value.as<List>()) {
      enclose("[]", *list, [&](const Value& item) { write(item); });
    } else if (const auto* dict = value.as<Dict>()) {
      write_members(*dict);
    } else {
      out.append(scalar(value));
    }
  }

  Text out;

 private:
  static std::string scalar(const Value& value) {
    if (value.is<None>()) return "null";
    if (value.is<bool>()) return value.truth() ? "true" : "false";
    if (!value.number()) fail("{} cannot be written as JSON", value.kind());
    const double real = *value.number();
    return std::isfinite(real) ? number_text(value)
           : std::isnan(real)  ? "NaN"
           : real > 0          ? "Infinity"
                               : "-Infinity";
  }

  void write_members(Dict members) {
    if (style_.sorted) members = sorted_by_key(members);
    enclose("{}", members, [&](const auto& member) {
      write(member.first.template is<Text>() ? member.first : Text(scalar(member.first)));
      out.append(style_.after_key);
      write(member.second);
    });
  }

  void new_line() {
    if (!style_.indent) return;
    out.append("\n");
    spend(level_);
    for (std::size_t i = 0; i < level_; ++i) out.append(*style_.indent);
  }

  template <class Items, class Write>
  void enclose(std::string_view brackets, const Items& items, Write write_item) {
    out.append(brackets.substr(0, 1));
    ++level_;
    for (const auto& item : items) {
      if (&item != items.data()) out.append(style_.after_item);
      new_line();
      write_item(item);
    }
    --level_;
    if (!items.empty()) new_line();
    out.append(brackets.substr(1));
  }

  const JsonStyle& style_;
  std::size_t level_ = 0;
};

}  // namespace

void print(const Value& value, Text& out) {
  spend(1);
  if (value.is<Text>()) {
    out.append(value.text());
  } else if (const auto* list = value.as<List>()) {
    out.append("[");
    for (const Value& item : *list) {
      if (&item != list->data()) out.append(", ");
      represent(item, out);
    }
    out.append("]");
  } else if (const auto* dict = value.as<Dict>()) {
    out.append("{");
    for (const auto& member : *dict) {
      if (&member != dict->data()) out.append(", ");
      represent(member.first, out);
      out.append(": ");
      represent(member.second, out);
    }
    out.append("}");
  } else if (value.is<bool>() || value.is<None>()) {
    out.append(value.is<None>() ? "None" : value.truth() ? "True" : "False");
  } else if (value.number()) {
    out.append(number_text(value));
  } else if (!value.is<Undefined>()) {
    unsupported("printing of", value.kind());
  }
}

Text to_text(const Value& value) {
  Text out;
  print(value, out);
  return out;
}

Text to_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.write(value);
  return std::move(writer.out);
}

}  // namespace keel::jinja
