#pragma once

#include <memory>
#include <string_view>

#include "keel/base/status.h"

namespace keel {

namespace grammar {
class Rules;
}

/// A grammar that constrains generated text. It is an immutable shared handle, which works with any model and
/// on any number of threads.
class Grammar {
 public:
  /// Compiles a grammar for JSON that is valid under the schema. Fails with kUnsupported, and names the
  /// keyword, if Keel cannot enforce one of the schema's keywords. Fails with kInvalidArgument if the schema
  /// is malformed, or if no value satisfies it.
  static Result<Grammar> from_json_schema(std::string_view schema) noexcept;
  /// Compiles a grammar in llama.cpp's GBNF, which starts at its rule `root`. A failure names the line.
  static Result<Grammar> from_gbnf(std::string_view source) noexcept;

 private:
  friend class grammar::Rules;
  explicit Grammar(std::shared_ptr<const grammar::Rules> rules) noexcept : rules_(std::move(rules)) {}

  std::shared_ptr<const grammar::Rules> rules_;
};

}  // namespace keel
