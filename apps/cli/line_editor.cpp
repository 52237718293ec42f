#include "cli/line_editor.h"

#include <algorithm>
#include <clocale>
#include <csignal>

#include "base/errors.h"
#include "base/utf8.h"
#include "cli/output/console.h"
#include "os/files.h"
#include "os/shared_library.h"

namespace keel::cli {
namespace {

// These numbers of histedit.h are part of libedit's ABI.
enum EditOption : std::uint8_t {
  kElPrompt = 0,
  kElEditor = 2,
  kElSignal = 3,
  kElBind = 4,
  kElSetTty = 8,
  kElAddFunction = 9,
  kElHistory = 10
};
enum EditAction : std::uint8_t { kCcEndOfFile = 2, kCcRefresh = 4 };
enum HistoryOperation : std::uint8_t { kHistorySetSize = 1, kHistoryEnter = 10 };

/// Terminals that are asked to do so put these around a paste.
constexpr std::string_view kBracketPastes = "\033[?2004h";
constexpr std::string_view kStopBracketing = "\033[?2004l";
constexpr const char* kPasteStart = "\033[200~";
constexpr std::string_view kPasteEnd = "\033[201~";

/// libedit redraws a message only while it fits the screen, and shows few controls. A pasted backslash must
/// not continue the line.
bool is_easy_to_edit(std::string_view text) {
  constexpr std::size_t kMostBytes = 600;
  constexpr std::ptrdiff_t kMostLines = 10;
  const auto is_plain = [](unsigned char byte) { return byte >= ' ' || byte == '\n' || byte == '\t'; };
  return text.size() <= kMostBytes && std::ranges::count(text, '\n') < kMostLines &&
         std::ranges::all_of(text, is_plain) && text::valid_utf8_prefix(text) == text.size() &&
         !text.ends_with('\\');
}

}  // namespace

Result<std::unique_ptr<LineEditor>> LineEditor::create() {
  auto editor = std::make_unique<LineEditor>();
  KEEL_TRY(editor->start());
  return editor;
}

Status LineEditor::start() {
  constexpr int kRemembered = 1000;
  KEEL_ASSIGN(const SharedLibrary library, SharedLibrary::open({"libedit.so.2", "libedit.so.0"}));
  for (const Status& bound :
       {library.bind("el_init", init_), library.bind("el_end", end_), library.bind("el_set", set_),
        library.bind("el_gets", gets_), library.bind("el_insertstr", insert_), library.bind("el_line", line_),
        library.bind("history_init", history_init_), library.bind("history_end", history_end_),
        library.bind("history", history_call_)})
    KEEL_TRY(bound);
  // Models read UTF-8, and libedit would drop it in another locale.
  if (std::setlocale(LC_CTYPE, "C.UTF-8") == nullptr) std::setlocale(LC_CTYPE, "");
  current = this;
  handle_ = init_("keel", stdin, stdout, stderr);
  history_ = history_init_();
  if (handle_ == nullptr || history_ == nullptr) return {StatusCode::kOutOfMemory, {}};
  HistoryEvent event{};
  history_call_(history_, &event, kHistorySetSize, kRemembered);
  set_(handle_, kElHistory, history_call_, history_);
  set_(handle_, kElEditor, "emacs");
  set_(handle_, kElSignal, 1);
  set_(handle_, kElPrompt, prompt_of);
  set_(handle_, kElSetTty, "-d", "-intr", nullptr);  // While a message is typed, Ctrl-C is a key.
  set_(handle_, kElAddFunction, "keel-paste", "", on_paste);
  set_(handle_, kElAddFunction, "keel-interrupt", "", on_interrupt);
  for (const auto& [key, action] : {std::pair{kPasteStart, "keel-paste"},
                                    {"^C", "keel-interrupt"},
                                    {"^I", "ed-insert"},
                                    {"^W", "ed-delete-prev-word"},
                                    {"\033[3~", "ed-delete-next-char"}})
    set_(handle_, kElBind, key, action, nullptr);
  return {};
}

LineEditor::~LineEditor() {
  if (handle_ != nullptr) end_(handle_);
  if (history_ != nullptr) history_end_(history_);
}

const char* LineEditor::prompt_of(Handle* /*handle*/) {
  return current->earlier_lines_.empty() ? "> " : "  ";
}

unsigned char LineEditor::on_interrupt(Handle* handle, int /*key*/) {
  const Line* line = current->line_(handle);
  const bool is_empty = line->begin == line->end && current->earlier_lines_.empty();
  current->interruption_ = is_empty ? Interruption::kOfProgram : Interruption::kOfMessage;
  return kCcEndOfFile;
}

unsigned char LineEditor::on_paste(Handle* /*handle*/, int /*key*/) {
  current->paste_outcome_ = guarded([] { return current->read_paste(); });
  return current->paste_outcome_.ok() ? kCcRefresh : kCcEndOfFile;
}

Status LineEditor::read_paste() {
  constexpr std::size_t kLongestPaste = std::size_t{32} << 20;
  std::string text;
  // One byte at a time, since what follows the paste is for libedit to read.
  for (std::string byte; !text.ends_with(kPasteEnd); byte.clear()) {
    KEEL_ASSIGN(const std::size_t count, read_some(fileno(stdin), byte, "standard input", 1));
    if (count == 0) return {StatusCode::kIoError, "the terminal was closed during a paste"};
    if (text.size() > kLongestPaste)
      return error(StatusCode::kOutOfRange, "the paste is longer than the limit of {}",
                   format_bytes(kLongestPaste));
    // CR LF is one line ending, and the terminal may have swapped the two.
    if (!(byte == "\n" && text.ends_with('\r')) && !(byte == "\r" && text.ends_with('\n'))) text += byte;
  }
  text.resize(text.size() - kPasteEnd.size());
  std::ranges::replace(text, '\r', '\n');
  if (!is_easy_to_edit(text)) {
    std::string label =
        fmt::format("[paste {}: {} lines]", pastes_.size() + 1, std::ranges::count(text, '\n') + 1);
    pastes_.emplace_back(label, std::exchange(text, label));
  }
  if (!text.empty() && insert_(handle_, text.c_str()) != 0) return {StatusCode::kOutOfMemory, {}};
  return {};
}

std::string LineEditor::with_pastes(std::string_view message) const {
  std::string whole;
  for (std::string_view rest = message; !rest.empty();) {
    const auto paste =
        std::ranges::find_if(pastes_, [&](const auto& each) { return rest.starts_with(each.first); });
    whole += paste != pastes_.end() ? paste->second : rest.substr(0, 1);
    rest.remove_prefix(paste != pastes_.end() ? paste->first.size() : 1);
  }
  return whole;
}

Result<std::optional<std::string>> LineEditor::next_line() {
  interruption_ = Interruption::kNone;
  KEEL_TRY(print(kBracketPastes));
  int count = 0;
  const char* typed = gets_(handle_, &count);
  KEEL_TRY(print(kStopBracketing));
  KEEL_TRY(paste_outcome_);
  if (interruption_ == Interruption::kOfProgram) std::raise(SIGINT);
  if (interruption_ == Interruption::kOfMessage) {
    KEEL_TRY(print("^C\n"));
    return Status(StatusCode::kCancelled, "the message was cleared");
  }
  if (typed == nullptr) return std::optional<std::string>();
  std::string message = typed;
  if (message.ends_with('\n')) message.pop_back();
  HistoryEvent event{};
  if (!message.empty()) history_call_(history_, &event, kHistoryEnter, message.c_str());
  return std::optional(message);
}

Result<std::optional<std::string>> LineEditor::next_message() {
  for (earlier_lines_.clear();; earlier_lines_.back() = '\n') {
    KEEL_ASSIGN(std::optional<std::string> line, next_line());
    if (!line && earlier_lines_.empty()) return line;
    earlier_lines_ += line.value_or("");
    if (!earlier_lines_.ends_with('\\')) return std::optional(with_pastes(earlier_lines_));
  }
}

}  // namespace keel::cli
