#pragma once

#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "keel/base/status.h"

namespace keel::cli {

/// Reads messages from the terminal with libedit, which is loaded when it is needed. A paste goes into the
/// message whole, with its newlines and tabs. Ctrl-C clears the message, or ends the program if that is
/// empty. There may be only one at a time.
class LineEditor {
 public:
  static Result<std::unique_ptr<LineEditor>> create();
  LineEditor() = default;
  LineEditor(const LineEditor&) = delete;
  LineEditor& operator=(const LineEditor&) = delete;
  ~LineEditor();

  /// A typed backslash at the end of a line continues it. The message is nothing at the end of the input, and
  /// kCancelled after Ctrl-C.
  Result<std::optional<std::string>> next_message();

 private:
  struct Handle;
  struct History;
  struct HistoryEvent {
    int number;
    const char* text;
  };
  struct Line {
    const char* begin;
    const char* cursor;
    const char* end;
  };

  Status start();
  Result<std::optional<std::string>> next_line();
  static const char* prompt_of(Handle* handle);
  static unsigned char on_paste(Handle* handle, int key);
  static unsigned char on_interrupt(Handle* handle, int key);
  Status read_paste();
  std::string with_pastes(std::string_view message) const;

  static inline LineEditor* current = nullptr;

  // libedit's functions, as histedit.h has them.
  Handle* (*init_)(const char* program, FILE* in, FILE* out, FILE* errors) = nullptr;
  void (*end_)(Handle* handle) = nullptr;
  int (*set_)(Handle* handle, int option, ...) = nullptr;
  const char* (*gets_)(Handle* handle, int* count) = nullptr;
  int (*insert_)(Handle* handle, const char* text) = nullptr;
  const Line* (*line_)(Handle* handle) = nullptr;
  History* (*history_init_)() = nullptr;
  void (*history_end_)(History* history) = nullptr;
  int (*history_call_)(History* history, HistoryEvent* event, int operation, ...) = nullptr;

  Handle* handle_ = nullptr;
  History* history_ = nullptr;
  std::string earlier_lines_;  ///< Of the message that is being typed.
  enum class Interruption : std::uint8_t {
    kNone,
    kOfMessage,
    kOfProgram
  } interruption_ = Interruption::kNone;
  Status paste_outcome_;
  /// A paste that is too large to edit shows as a label. These are the labels and their texts.
  std::vector<std::pair<std::string, std::string>> pastes_;
};

}  // namespace keel::cli
