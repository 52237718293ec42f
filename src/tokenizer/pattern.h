#pragma once

#include <memory>
#include <string_view>

#include "keel/base/status.h"

namespace keel::text {

/// A user's regular expression, in Perl's dialect. Immutable.
class Pattern {
 public:
  /// Fails with kInvalidArgument.
  static Result<Pattern> compile(std::string_view source);
  /// Fails if the search would take unreasonably long.
  Result<bool> occurs_in(std::string_view text) const;

 private:
  std::shared_ptr<void> code_;
};

}  // namespace keel::text
