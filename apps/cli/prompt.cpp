#include "cli/prompt.h"

#include <charconv>

#include "cli/job.h"
#include "os/files.h"
#include "os/text_file.h"

namespace keel::cli {

std::string expand_escapes(std::string_view text) {
  constexpr std::string_view kLetters = "nrt'\"\\";
  constexpr std::string_view kMeanings = "\n\r\t'\"\\";
  std::string out;
  while (!text.empty()) {
    const char letter = text.size() > 1 && text[0] == '\\' ? text[1] : '\0';
    std::uint8_t byte = 0;
    if (const std::size_t index = kLetters.find(letter); index != std::string_view::npos) {
      out += kMeanings[index];
      text.remove_prefix(2);
    } else if (letter == 'x' && text.size() >= 4 &&
               std::from_chars(text.data() + 2, text.data() + 4, byte, 16).ptr == text.data() + 4) {
      out += static_cast<char>(byte);
      text.remove_prefix(4);
    } else {
      out += text[0];
      text.remove_prefix(1);
    }
  }
  return out;
}

void Prompt::declare(CommandLine& line, Files files) {
  const auto setter = [this](Kind kind) {
    return [this, kind](std::string_view value) { return set(kind, value); };
  };
  const bool as_text = files == Files::kAsText;
  line.add_value("-p,--prompt", "TEXT", R"(The text; \n, \t, \xHH and the like are expanded)",
                 setter(Kind::kArgument));
  line.add_value("-f,--file", "FILE",
                 as_text ? "A text file; one final newline is dropped" : "A UTF-8 file, byte for byte",
                 setter(as_text ? Kind::kTextFile : Kind::kVerbatimFile));
  line.add_value("-bf,--binary-file", "FILE", "Any file, byte for byte", setter(Kind::kBinaryFile));
  line.add({.spellings = "--stdin", .set = [this, as_text](std::string_view) {
              return set(as_text ? Kind::kTextFile : Kind::kVerbatimFile, "/dev/stdin");
            }});
  line.add_flag("--no-escape", "Leave the backslashes in -p alone", [this] { escapes_ = false; });
  line.add_flag("-e,--escape", "Expand backslashes in a file too", [this] { escapes_ = true; });
}

Status Prompt::set(Kind kind, std::string_view value) {
  if (given() && kind != kind_) return {StatusCode::kInvalidArgument, "give only one of -p and -f"};
  if (kind != Kind::kArgument && value.empty())
    return {StatusCode::kInvalidArgument, "the file's name is empty"};
  kind_ = kind;
  value_ = kind != Kind::kArgument && value == "-" ? "/dev/stdin" : value;
  return {};
}

Status Prompt::check_given() const {
  return given() ? Status() : Status(StatusCode::kInvalidArgument, "a text (-p TEXT or -f FILE) is required");
}

Result<std::string> Prompt::read() const {
  if (kind_ == Kind::kArgument) {
    KEEL_TRY(text::check_text(value_).within("-p/--prompt"));
    return expand_argument(value_);
  }
  KEEL_ASSIGN(std::string text, read_on_leader([&] {
                return kind_ == Kind::kTextFile ? text::read_prompt_file(value_)
                                                : read_file(value_, text::kMaxTextBytes);
              }));
  if (kind_ == Kind::kVerbatimFile) KEEL_TRY(text::check_text(text).within(value_));
  if (escapes_.value_or(false)) return expand_escapes(text);
  return text;
}

std::string Prompt::expand_argument(std::string_view text) const {
  return escapes_.value_or(true) ? expand_escapes(text) : std::string(text);
}

}  // namespace keel::cli
