#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "keel/base/status.h"

namespace keel::formats {

/// A parsed value. nlohmann-json's own tree allocates while it is destroyed, which ends the process when
/// memory has run out, so the library only parses and quotes.
struct JsonTree {
  using Array = std::vector<JsonTree>;
  using Object = std::map<std::string, JsonTree, std::less<>>;

  std::variant<std::monostate, bool, std::int64_t, std::uint64_t, double, std::string, Array, Object> value;
  std::size_t place = 0;  ///< Of a member, among those of its object as they were written.

  /// The text must be nested only modestly: trees are printed and destroyed by recursion.
  static Result<JsonTree> parse(std::string_view text, std::string_view name);
  /// Appends compact JSON.
  void print(std::string& out) const;
  static std::vector<const Object::value_type*> as_written(const Object& object);
};

}  // namespace keel::formats
