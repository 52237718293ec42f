#include <algorithm>

#include "base/errors.h"
#include "base/strings.h"
#include "cli/commands/commands.h"
#include "cli/conversation.h"
#include "cli/flags/cache_flags.h"
#include "cli/flags/chat_flags.h"
#include "cli/flags/model_flags.h"
#include "cli/flags/speculation_flags.h"
#include "cli/flags/values.h"
#include "cli/job.h"
#include "cli/line_reader.h"
#include "cli/output/console.h"
#include "cli/prompt.h"
#include "cli/saved_conversation.h"
#include "os/process.h"
#include "os/text_file.h"
#include "runtime/model_state.h"

namespace keel::cli {
namespace {

struct ChatCommandFlags {
  EngineFlags engine;
  CacheFlags cache;
  SpeculationFlags speculation;
  Prompt first_turn;
  ChatFlags chat;
  GenerationFlags generation;
  std::optional<std::string> system;
  std::string system_file;
  bool single_turn = false;

  void declare(CommandLine& line) {
    engine.declare(line, "Context length (default: the model's, shrunk to fit)");
    cache.declare_disk(line);
    speculation.declare(line);
    line.add_value("-sys,--system-prompt", "TEXT", "The system message", [this](std::string_view text) {
      system = text;
      return text::check_text(text);
    });
    line.add_value("-sysf,--system-prompt-file", "FILE", "The same, from a file", into_text(system_file));
    first_turn.declare(line, Prompt::Files::kAsText);
    line.add_flag("-st,--single-turn", "End after the first answer; with -p, piped input joins that turn",
                  [this] { single_turn = true; });
    line.add_flag("-cnv,--conversation,-i,--interactive", "", [] {});
    chat.declare(line);
    generation.declare(line);
  }

  Result<std::vector<ChatMessage>> opening() const {
    std::vector<ChatMessage> messages;
    if (!system_file.empty()) {
      KEEL_ASSIGN(std::string text, text::read_prompt_file(system_file));
      messages.push_back({"system", std::move(text)});
    } else if (system) {
      messages.push_back({"system", first_turn.expand_argument(*system)});
    }
    return messages;
  }
};

/// The only turn is also about whatever is piped in.
Status append_input(LineReader& input, std::string& message) {
  constexpr std::size_t kLongestMessage = std::size_t{32} << 20;
  for (const char* separator = "\n\n";; separator = "\n") {
    KEEL_ASSIGN(const std::optional<std::string> line, input.next(""));
    if (!line) return text::check_text(message).within("the message with standard input");
    message.append(separator).append(*line);
    if (message.size() > kLongestMessage)
      return error(StatusCode::kOutOfRange, "standard input is longer than the limit of {}",
                   format_bytes(kLongestMessage));
  }
}

constexpr std::string_view kChatHelp =
    "/regen       answer the last message again\n"
    "/read FILE   put a text file in front of the next message\n"
    "/save FILE   write the conversation as JSON\n"
    "/load FILE   go on with a saved conversation\n"
    "/clear       start afresh\n"
    "/exit        leave, as Ctrl-D does\n"
    "Ctrl-C stops an answer, or clears what you have typed. End a line with \\ to go on in the next.\n"
    "To send a message that looks like a command, start it with a space.\n\n";

/// One line that starts with a slash and a word. A path such as /usr/bin is no command.
bool is_chat_command(std::string_view message) {
  const std::string_view word = message.substr(0, message.find_first_of(" \t"));
  return word.starts_with('/') && word.find_first_of("/*", 1) == std::string_view::npos &&
         trim(message).find('\n') == std::string_view::npos;
}

/// As a user types it or drops it on the terminal: perhaps in quotes, or starting with ~/.
std::string typed_path(std::string_view text) {
  if (text.size() > 1 && (text.front() == '"' || text.front() == '\'') && text.back() == text.front())
    text = text.substr(1, text.size() - 2);
  return text.starts_with("~/") ? fmt::format("{}{}", trusted_environment("HOME"), text.substr(1))
                                : std::string(text);
}

/// `attached` is what goes in front of the next message.
Status obey(std::string_view command, Conversation& conversation, std::string& attached) {
  const std::string_view name = command.substr(0, command.find_first_of(" \t"));
  const std::string path = typed_path(trim(command.substr(name.size())));
  if (command == "/regen") return conversation.regenerate();
  if (command == "/help") return print(kChatHelp);
  if (command == "/clear") {
    conversation.clear();
    attached.clear();
    return {};
  }
  if (name != "/read" && name != "/save" && name != "/load")
    return error(kInvalid, "there is no command {}, so nothing was sent. /help lists them.",
                 printable(command));
  if (path.empty()) return error(kInvalid, "{} needs the name of a file", name);
  if (name == "/read") {
    KEEL_ASSIGN(const std::string contents, text::read_prompt_file(path));
    attached += contents + "\n\n";
    print_note(
        fmt::format("{} ({}) will go with the next message", printable(path), format_bytes(contents.size())));
    return {};
  }
  if (name == "/save") {
    KEEL_TRY(save_conversation(path, conversation.messages()));
  } else {
    KEEL_ASSIGN(std::vector<ChatMessage> messages, load_conversation(path));
    conversation.replace(std::move(messages));
  }
  print_note(
      fmt::format("{} {} messages", name == "/save" ? "saved" : "loaded", conversation.messages().size()));
  return {};
}

Status converse(Conversation& conversation, LineReader& input, bool single_turn) {
  const bool is_interactive = input.is_interactive();
  if (is_interactive)
    print_diagnostic("Ctrl-C stops an answer, /help lists the commands, and /exit or Ctrl-D leaves.\n\n");
  for (std::string attached;;) {
    const Result<std::optional<std::string>> read = input.next_message();
    if (read.status().code() == StatusCode::kCancelled) continue;
    KEEL_ASSIGN(const std::optional<std::string> message, read);
    if (!message) return {};
    if (trim(*message).empty()) continue;
    if (is_interactive && is_chat_command(*message)) {
      if (trim(*message) == "/exit") return {};
      if (const Status outcome = obey(trim(*message), conversation, attached); !outcome.ok())
        print_error(outcome);
      continue;
    }
    const Status valid = text::check_text(*message).within("the message");
    const std::string files = std::exchange(attached, {});
    const std::size_t count = conversation.messages().size();
    Status outcome = valid.ok() ? conversation.take_turn(files + *message) : valid;
    if (!files.empty() && conversation.messages().size() == count)
      print_note("the files from /read were not sent. Read them again for the next message.");
    // At a terminal the program goes on if it can, since the conversation may yet be saved.
    if (is_interactive && !outcome.ok() && outcome.code() != StatusCode::kIoError) {
      print_error(outcome);
    } else if (!outcome.ok() || single_turn) {
      return outcome;
    }
  }
}

Status chat(CommandLine& line) {
  ChatCommandFlags flags;
  flags.declare(line);
  KEEL_TRY(parse_and_join(line));
  if (job_size() > 1)
    return {StatusCode::kUnsupported, "chat does not run under mpirun. Use 'keel serve', or --rpc."};

  KEEL_ASSIGN(ChatRequest opening, flags.chat.request());
  KEEL_ASSIGN(opening.messages, flags.opening());
  opening.json_schema = flags.generation.json_schema;
  opening.gbnf = flags.generation.gbnf;
  KEEL_ASSIGN(std::string first_turn, flags.first_turn.given() ? flags.first_turn.read() : std::string());
  LineReader input;
  if (flags.first_turn.given() && flags.single_turn && !input.is_interactive())
    KEEL_TRY(append_input(input, first_turn));
  KEEL_ASSIGN(const Model model, flags.engine.open_model(true));
  KEEL_TRY(engine::ModelState::of(model).model.check_generates());
  // A template that cannot work is found before the weights are loaded.
  ChatRequest trial = opening;
  trial.messages.push_back({"user", first_turn.empty() ? "Hello" : first_turn});
  KEEL_TRY(render_prompt(model, trial).status());
  KEEL_ASSIGN(
      const ContextOptions options,
      flags.speculation.added_to(flags.cache.added_to({.length = flags.engine.length().value_or(0)})));
  KEEL_ASSIGN(Generator generator, flags.engine.create_generator(model, options));

  Conversation conversation(flags.generation, model, generator, opening, flags.chat.reasoning_budget(),
                            input.is_interactive());
  if (flags.first_turn.given()) {
    KEEL_TRY(conversation.take_turn(first_turn));
    if (flags.single_turn) return {};
  }
  return converse(conversation, input, flags.single_turn);
}

}  // namespace

const Command kChat = {
    {"chat", "Talk with a model, through its own chat template",
     "Each line of the input is one turn, and -p or -f gives the first. Answers go to standard output.\n\n"
     "Example:\n  keel chat -m model.gguf -sys \"Answer in one sentence.\""},
    chat};

}  // namespace keel::cli
