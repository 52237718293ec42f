#include "cli/line_reader.h"

#include <cstdio>
#include <utility>

#include "base/errors.h"
#include "cli/output/console.h"
#include "os/files.h"
#include "os/process.h"
#include "os/text_file.h"

namespace keel::cli {
namespace {

constexpr std::size_t kLongestInput = std::size_t{32} << 20;

}  // namespace

LineReader::LineReader() : is_interactive_(is_terminal(fileno(stdin))) {
  if (!is_interactive_ || !is_terminal(fileno(stdout))) return;
  if (Result<std::unique_ptr<LineEditor>> editor = LineEditor::create(); editor.ok()) {
    editor_ = *std::move(editor);
  } else {
    print_note("install libedit (Debian: libedit2) for pasting, line editing and history");
  }
}

Status LineReader::read_more() {
  buffer_.erase(0, std::exchange(taken_, 0));
  if (buffer_.size() > kLongestInput)
    return error(StatusCode::kOutOfRange, "a line of the input is longer than the limit of {}",
                 format_bytes(kLongestInput));
  KEEL_ASSIGN(const std::size_t count, read_some(fileno(stdin), buffer_, "standard input"));
  at_end_ = count == 0;
  return {};
}

Result<std::optional<std::string>> LineReader::next_message() {
  if (editor_) return editor_->next_message();
  KEEL_ASSIGN(std::optional<std::string> message, next("> "));
  while (message && is_interactive_ && message->ends_with('\\')) {
    message->back() = '\n';
    KEEL_ASSIGN(const std::optional<std::string> more, next("  "));
    *message += more.value_or("");
  }
  return message;
}

Result<std::optional<std::string>> LineReader::next(const char* prompt) {
  if (is_interactive_) print_diagnostic(prompt);
  for (std::size_t searched = 0; !at_end_ && buffer_.find('\n', taken_ + searched) == std::string::npos;) {
    searched = buffer_.size() - taken_;
    KEEL_TRY(read_more());
  }
  if (std::exchange(at_start_, false)) {
    // UTF-16 cannot be cut into lines before it is decoded, and comes from files, which end.
    const bool is_wide =
        buffer_.starts_with("\xFF\xFE") || buffer_.starts_with("\xFE\xFF") || buffer_.find('\0') < 2;
    while (is_wide && !at_end_) KEEL_TRY(read_more());
    // Other input may have broken off inside a character, so only its whole lines are decoded.
    const std::size_t whole = at_end_ ? buffer_.size() : buffer_.rfind('\n') + 1;
    const Result<std::string> plain = text::decode_text_file(std::string_view(buffer_).substr(0, whole));
    KEEL_TRY(plain.status().within("standard input"));
    buffer_.replace(0, whole, *plain);
  }
  if (taken_ >= buffer_.size()) return std::optional<std::string>();
  std::string line = buffer_.substr(taken_, buffer_.find('\n', taken_) - taken_);
  taken_ += line.size() + 1;
  if (line.ends_with('\r')) line.pop_back();
  return std::optional(std::move(line));
}

}  // namespace keel::cli
