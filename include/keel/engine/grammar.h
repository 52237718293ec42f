#pragma once

#include <memory>
#include <string_view>

#include "keel/base/status.h"

namespace keel {

namespace grammar {
class Rules;
}

/// The texts that an answer may be. An immutable shared handle, for any model and any number of threads.
class Grammar {
 public:
  /// JSON that validates against the schema. Fails with kUnsupported, naming it, for a keyword that Keel
  /// cannot enforce, and with kInvalidArgument for a schema that is malformed or that no value satisfies.
  static Result<Grammar> from_json_schema(std::string_view schema) noexcept;

 private:
  friend class grammar::Rules;
  explicit Grammar(std::shared_ptr<const grammar::Rules> rules) noexcept : rules_(std::move(rules)) {}

  std::shared_ptr<const grammar::Rules> rules_;
};

}  // namespace keel
