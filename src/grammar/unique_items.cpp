#include "grammar/unique_items.h"

#include <utility>

#include "base/json.h"

namespace keel::grammar {

bool UniqueItems::end_scalar() {
  const std::string spelling = std::exchange(scalar_, {});
  Level& level = levels_.back();
  if (spelling.empty() || std::exchange(level.has_key, true) || !level.is_unique) return true;
  const Result<Json> value = Json::parse_message(spelling, "an item", 2);
  return level.keys.insert(value.ok() && value->string() ? value->text()
                           : spelling == "-0"            ? "0"
                                                         : spelling)
      .second;
}

bool UniqueItems::push(char byte, bool opens_unique) {
  if (!is_watching() && !opens_unique) return true;
  if (is_in_string_) {
    scalar_ += byte;
    is_in_string_ = is_escaped_ || byte != '"';
    is_escaped_ = !is_escaped_ && byte == '\\';
    return is_in_string_ || end_scalar();
  }
  if (byte == '[' || byte == '{') {
    levels_.push_back({opens_unique});
    return true;
  }
  if (byte == '"' || byte == '-' || (byte >= '0' && byte <= '9')) {
    scalar_ += byte;
    is_in_string_ = byte == '"';
    return (scalar_ != "0" && scalar_ != "-0") || end_scalar();  // No digit can follow those.
  }
  if (!end_scalar()) return false;
  if (byte == ',') levels_.back().has_key = false;
  if (byte == ']' || byte == '}') levels_.pop_back();
  return true;
}

}  // namespace keel::grammar
