#pragma once

#include <string_view>

#include "jinja/value.h"

// What Jinja and Python give a template. Each fails, naming it, on something that it does not know.

namespace keel::jinja {

struct Arguments {
  List positional;
  Dict named;

  /// By position or by name; else `fallback`.
  Value get(std::size_t position, std::string_view name, const Value& fallback = {}) const {
    const Value* found = position < positional.size() ? &positional[position] : find(named, name);
    return found != nullptr ? *found : fallback;
  }
  /// Refuses more arguments than these names, and other names.
  void allow(std::string_view function, std::initializer_list<std::string_view> names) const;
};

Value calculate(std::string_view symbol, const Value& a, const Value& b);
bool compare(std::string_view symbol, const Value& a, const Value& b);
Value slice(const Value& value, const Value& begin, const Value& end, const Value& step);

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments);
bool apply_test(std::string_view name, const Value& value, const Arguments& arguments);
Value call_method(std::string_view name, const Value& value, const Arguments& arguments);
Value call_string_method(std::string_view name, const Text& string, const Arguments& arguments);

inline constexpr std::string_view kFunctions[] = {"namespace", "dict", "range", "raise_exception",
                                                  "strftime_now"};
/// For `namespace`, gives its members.
Value call_function(std::string_view name, const Arguments& arguments);

}  // namespace keel::jinja
