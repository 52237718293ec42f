#include <algorithm>

#include "base/errors.h"
#include "base/strings.h"
#include "cli/commands/commands.h"
#include "cli/flags/cache_flags.h"
#include "cli/flags/chat_flags.h"
#include "cli/flags/model_flags.h"
#include "cli/flags/values.h"
#include "cli/generation.h"
#include "cli/job.h"
#include "cli/line_reader.h"
#include "cli/output/console.h"
#include "cli/prompt.h"
#include "os/process.h"
#include "os/text_file.h"
#include "scheduler/answer_text.h"

namespace keel::cli {
namespace {

struct ChatCommandFlags {
  EngineFlags engine;
  CacheFlags cache;
  Prompt first_turn;
  ChatFlags chat;
  GenerationFlags generation;
  std::optional<std::string> system;
  std::string system_file;
  bool single_turn = false;

  void declare(CommandLine& line) {
    engine.declare(line, "Context length (default: the model's, shrunk to fit)");
    cache.declare_disk(line);
    line.add_value("-sys,--system-prompt", "TEXT", "The system message", [this](std::string_view text) {
      system = text;
      return text::check_text(text);
    });
    line.add_value("-sysf,--system-prompt-file", "FILE", "The same, from a file", into_text(system_file));
    first_turn.declare(line, Prompt::Files::kAsText);
    line.add_flag("-st,--single-turn", "End after the first answer", [this] { single_turn = true; });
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

class Conversation {
 public:
  Conversation(const GenerationFlags& flags, const Model& model, Generator& generator, ChatOptions options,
               std::vector<ChatMessage> opening, bool is_interactive)
      : flags_(flags),
        model_(model),
        generator_(generator),
        options_(std::move(options)),
        messages_(std::move(opening)),
        kept_(messages_.size()),
        is_interactive_(is_interactive) {}

  void clear() { messages_.resize(kept_); }

  /// A message that gets no answer is forgotten, and makes nothing else be.
  Status take_turn(std::string message) {
    std::vector<ChatMessage> messages = messages_;
    messages.push_back({"user", std::move(message)});
    KEEL_ASSIGN(std::vector<Token> prompt, fit(messages));
    GenerationRequest request = flags_.request(model_, std::move(prompt));
    KEEL_ASSIGN(request.fork_points, find_fork_points(model_, messages, options_, request.prompt));
    const InterruptCatcher catcher;
    engine::AnswerText plain(
        GenerationRequest{});  // The history has no control tokens, even if they are shown.
    Generated said;
    const auto goes_on = [&](Token token) {
      if (token >= 0) plain.add(model_, token, said);
      return !InterruptCatcher::caught();
    };
    KEEL_ASSIGN(const Answer answer, stream_answer(generator_, request, goes_on));
    KEEL_TRY(print("\n"));
    if (answer.finish == Finish::kNotYet) print_note("interrupted");
    if (answer.finish == Finish::kContextFull)
      print_note(fmt::format(
          "the answer stops here, because the context of {} tokens is full; --ctx-size sets it", length()));
    if (answer.finish == Finish::kNotYet && answer.generated == 0) return {};
    if (flags_.show_speeds)
      print_diagnostic(fmt::format("[{}]\n{}", answer.speeds(), is_interactive_ ? "\n" : ""));
    messages.push_back({"assistant", std::move(said.text)});
    messages_ = std::move(messages);
    return {};
  }

 private:
  std::int32_t length() const { return generator_.options().length; }

  /// Forgets the oldest exchanges if the answer would have too little room. The cache must then be rebuilt,
  /// so enough are forgotten for some turns to come.
  Result<std::vector<Token>> fit(std::vector<ChatMessage>& messages) const {
    const std::int32_t room = std::min(flags_.max_tokens >= 0 ? flags_.max_tokens : 1024, length() / 4);
    KEEL_ASSIGN(std::vector<Token> prompt, tokenize_chat(model_, messages, options_));
    if (std::ssize(prompt) <= length() - room) return prompt;
    std::size_t forgotten = 0;
    for (; messages.size() > kept_ + 1 && std::ssize(prompt) > length() / 2; ++forgotten) {
      messages.erase(messages.begin() + kept_, messages.begin() + kept_ + 2);
      KEEL_ASSIGN(prompt, tokenize_chat(model_, messages, options_));
    }
    if (forgotten > 0 && std::ssize(prompt) <= length()) {
      print_note(
          fmt::format("the context of {} tokens is full, so the model no longer sees the oldest {} of the "
                      "exchanges; --ctx-size sets it",
                      length(), forgotten));
    }
    return prompt;
  }

  const GenerationFlags& flags_;
  const Model& model_;
  Generator& generator_;
  ChatOptions options_;
  std::vector<ChatMessage> messages_;
  std::size_t kept_;  ///< The messages in front that are never forgotten.
  bool is_interactive_;
};

/// On a terminal, a line that ends in a backslash goes on in the next.
Result<std::optional<std::string>> read_message(LineReader& input) {
  KEEL_ASSIGN(std::optional<std::string> message, input.next("> "));
  while (message && input.is_interactive() && message->ends_with('\\')) {
    message->back() = '\n';
    KEEL_ASSIGN(const std::optional<std::string> more, input.next("  "));
    *message += more.value_or("");
  }
  return message;
}

Status converse(Conversation& conversation, LineReader& input, bool single_turn) {
  const bool is_interactive = input.is_interactive();
  if (is_interactive)
    print_diagnostic("Ctrl-C stops an answer, /clear starts afresh, and /exit or Ctrl-D leaves.\n\n");
  for (;;) {
    KEEL_ASSIGN(std::optional<std::string> message, read_message(input));
    if (!message || (is_interactive && trim(*message) == "/exit")) return {};
    if (trim(*message).empty()) continue;
    if (is_interactive && trim(*message) == "/clear") {
      conversation.clear();
      continue;
    }
    const Status valid = text::check_text(*message).within("the message");
    Status outcome = valid.ok() ? conversation.take_turn(*std::move(message)) : valid;
    if (is_interactive && (!valid.ok() || outcome.code() == StatusCode::kOutOfRange)) {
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

  KEEL_ASSIGN(const ChatOptions options, flags.chat.options());
  KEEL_ASSIGN(const std::vector<ChatMessage> opening, flags.opening());
  KEEL_ASSIGN(const std::string first_turn,
              flags.first_turn.given() ? flags.first_turn.read() : std::string());
  KEEL_ASSIGN(const Model model, flags.engine.open_model());
  // A template that cannot work is found before the weights are loaded.
  std::vector<ChatMessage> trial = opening;
  trial.push_back({"user", first_turn.empty() ? "Hello" : first_turn});
  KEEL_TRY(render_chat(model, trial, options).status());
  KEEL_ASSIGN(Generator generator,
              flags.engine.create_generator(
                  model, flags.cache.added_to({.length = flags.engine.length().value_or(0)})));

  LineReader input;
  Conversation conversation(flags.generation, model, generator, options, opening, input.is_interactive());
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
