#pragma once

#include <set>
#include <string>
#include <vector>

namespace keel::grammar {

/// Watches JSON for a repeated string or integer in an array, or a repeated name in an object. A context-free
/// grammar cannot express that.
class UniqueItems {
 public:
  /// Whether it is inside brackets that it watches.
  bool is_watching() const { return !levels_.empty(); }
  /// Takes the next byte, with `Matcher::opens_unique` of the state after it. Returns false for a byte that
  /// completes a repetition.
  bool push(char byte, bool opens_unique);

 private:
  struct Level {
    bool is_unique = false;
    bool has_key = false;  ///< Whether the current item's first scalar has ended.
    std::set<std::string> keys;
  };

  bool end_scalar();

  std::vector<Level> levels_;
  std::string scalar_;
  bool is_in_string_ = false;
  bool is_escaped_ = false;
};

}  // namespace keel::grammar
