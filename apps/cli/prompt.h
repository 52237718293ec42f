#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cli/flags/command_line.h"

namespace keel::cli {

/// Expands \n, \r, \t, \', \", \\ and \xHH. Any other backslash stays.
std::string expand_escapes(std::string_view text);

/// A text as -p, -f or -bf gives it.
class Prompt {
 public:
  enum class Files : std::uint8_t {
    kAsText,   ///< As an editor shows them, without one final newline.
    kAsBytes,  ///< Exactly as they are, provided that they are UTF-8.
  };

  void declare(CommandLine& line, Files files);
  /// Fails with kInvalidArgument if there is no text.
  Status check_given() const;
  bool given() const { return kind_ != Kind::kNone; }

  Result<std::string> read() const;
  /// Treats the backslashes of another option's value like those of -p.
  std::string expand_argument(std::string_view text) const;

 private:
  enum class Kind : std::uint8_t { kNone, kArgument, kTextFile, kVerbatimFile, kBinaryFile };
  Status set(Kind kind, std::string_view value);

  Kind kind_ = Kind::kNone;
  std::string value_;
  std::optional<bool> escapes_;
};

}  // namespace keel::cli
