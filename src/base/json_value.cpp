#include "base/json_value.h"

#include <fmt/core.h>

#include <cmath>

#include "base/strings.h"

template <>
void keel::JsonValue::json_value::destroy(value_t t) {
  if (t == value_t::object) delete object;
  if (t == value_t::array) delete array;
  if (t == value_t::string) delete string;
  if (t == value_t::binary) delete binary;
}

namespace keel {

std::string to_json_text(const JsonValue& value, int indent) {
  return value.dump(indent, ' ', false, JsonValue::error_handler_t::replace);
}

JsonValue json_number(double number) {
  const bool is_negative_zero = number == 0 && std::signbit(number);
  if (std::abs(number) <= 0x1p53 && std::floor(number) == number && !is_negative_zero)
    return static_cast<std::int64_t>(number);
  return number;
}

JsonValue json_number(float number) {
  return json_number(parse_number<double>(fmt::format("{}", number)).value_or(number));
}

}  // namespace keel
