#pragma once

#include <cstdint>
#include <optional>
#include <set>

#include "base/json.h"

namespace keel::server {

/// Reads the members of a request, and knows which one a failure is about. Null is the same as absent.
class Fields {
 public:
  explicit Fields(Json object) : object_(std::move(object)) {}

  Json take(std::string_view name);
  /// The member that was last taken.
  const std::string& current() const { return current_; }
  void blame(std::string_view name) { current_ = name; }
  /// "'NAME' must be EXPECTED, not VALUE".
  Status wrong(std::string_view expected) const;

  // These leave the target as it is if there is no such member.
  Status read(std::string_view name, bool& target);
  Status read(std::string_view name, std::int32_t& target, std::int32_t min, std::int32_t max = INT32_MAX);
  Status read(std::string_view name, float& target, float min, float max);
  Status read(std::string_view name, std::string& target);

  /// Fails for a member that was not taken and is known to change the answer. An unknown one is ignored.
  Status check_the_rest();

 private:
  Json object_;
  std::set<std::string, std::less<>> taken_;
  std::string current_;
};

/// The member's string, or an empty one.
inline std::string text_of(const Json& value) { return std::string(value.string().value_or("")); }

/// Logs that Keel ignores something of a request, but only the first time for each name.
void note_ignored(std::string_view kind, std::string_view name);

}  // namespace keel::server
