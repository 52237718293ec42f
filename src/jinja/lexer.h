#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace keel::jinja {

struct Lexeme {
  enum class Kind : std::uint8_t { kData, kOutput, kTag, kClose, kName, kString, kNumber, kSymbol, kEnd };

  Kind kind = Kind::kEnd;
  std::string text;  ///< A string's is decoded.
  int line = 1;
};

/// With `trim_blocks` and `lstrip_blocks`, as transformers has them. The last lexeme is kEnd. `line` follows
/// the work, so that a failure can be placed.
std::vector<Lexeme> lex(std::string_view source, int& line);

}  // namespace keel::jinja
