#pragma once

#include <optional>
#include <string>

#include "cli/line_editor.h"
#include "keel/base/status.h"

namespace keel::cli {

/// Standard input, a line at a time. On a terminal there is a prompt, with editing and history if libedit is
/// installed. From a pipe or a file, text is read as an editor shows it.
class LineReader {
 public:
  LineReader();
  bool is_interactive() const { return is_interactive_; }
  /// Without its line ending. It is nothing at the end of the input.
  Result<std::optional<std::string>> next(const char* prompt);
  /// On a terminal, a line that ends in a backslash goes on in the next. A message that is cleared fails with
  /// kCancelled.
  Result<std::optional<std::string>> next_message();

 private:
  Status read_more();

  bool is_interactive_;
  std::unique_ptr<LineEditor> editor_;
  std::string buffer_;
  std::size_t taken_ = 0;
  bool at_start_ = true;
  bool at_end_ = false;
};

}  // namespace keel::cli
