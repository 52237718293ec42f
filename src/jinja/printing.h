#pragma once

#include <optional>

#include "jinja/value.h"

namespace keel::jinja {

/// Python's str(), and nothing for an undefined value.
void print(const Value& value, Text& out);
Text to_text(const Value& value);

/// The arguments of Python's json.dumps, with transformers' defaults.
struct JsonStyle {
  std::optional<Text> indent;
  Text after_item{", "};
  Text after_key{": "};
  bool ascii = false;
  bool sorted = false;
};
Text to_json(const Value& value, const JsonStyle& style);

}  // namespace keel::jinja
