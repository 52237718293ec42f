#include <algorithm>

#include "base/errors.h"
#include "base/strings.h"
#include "cli/commands/commands.h"
#include "cli/flags/cache_flags.h"
#include "cli/flags/chat_flags.h"
#include "cli/flags/model_flags.h"
#include "cli/flags/speculation_flags.h"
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

class Conversation {
 public:
  Conversation(const GenerationFlags& flags, const Model& model, Generator& generator, ChatRequest opening,
               std::int32_t reasoning_budget, bool is_interactive)
      : flags_(flags),
        model_(model),
        generator_(generator),
        chat_(std::move(opening)),
        kept_(chat_.messages.size()),
        reasoning_budget_(reasoning_budget),
        is_interactive_(is_interactive) {}

  void clear() { chat_.messages.resize(kept_); }

  /// A message that gets no answer is forgotten, and makes nothing else be.
  Status take_turn(std::string message) {
    ChatRequest chat = chat_;
    chat.messages.push_back({"user", std::move(message)});
    KEEL_ASSIGN(const GenerationRequest request, fit(chat));
    const InterruptCatcher catcher;
    // The history has the answer's parts, even if its tokens are shown as they are.
    KEEL_ASSIGN(auto parts, engine::AnswerText::create(model_, {.grammar = request.grammar}));
    Generated said;
    const auto goes_on = [&](Token token) {
      return (token < 0 || !request.show_special || parts.add(model_, token, said).ok()) &&
             !InterruptCatcher::caught();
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
    parts.finish(said);
    chat.messages.push_back({.role = "assistant",
                             .content = request.show_special ? said.text : answer.text,
                             .reasoning = request.show_special ? said.reasoning : answer.reasoning});
    chat_ = std::move(chat);
    return {};
  }

 private:
  std::int32_t length() const { return generator_.options().length; }

  /// Forgets the oldest exchanges if the answer would have too little room. The cache must then be rebuilt,
  /// so enough are forgotten for some turns to come.
  Result<GenerationRequest> fit(ChatRequest& chat) const {
    std::vector<ChatMessage>& messages = chat.messages;
    GenerationRequest settings = flags_.request(model_, {});
    settings.grammar.reset();
    settings.reasoning_budget = reasoning_budget_;
    const std::int32_t room = std::min(flags_.max_tokens >= 0 ? flags_.max_tokens : 1024, length() / 4);
    KEEL_ASSIGN(GenerationRequest request, prepare_chat(model_, chat, settings));
    const std::vector<Token>& prompt = request.prompt;
    if (std::ssize(prompt) <= length() - room) return request;
    std::size_t forgotten = 0;
    for (; messages.size() > kept_ + 1 && std::ssize(prompt) > length() / 2; ++forgotten) {
      messages.erase(messages.begin() + kept_, messages.begin() + kept_ + 2);
      KEEL_ASSIGN(request, prepare_chat(model_, chat, settings));
    }
    if (forgotten > 0 && std::ssize(prompt) <= length()) {
      print_note(
          fmt::format("the context of {} tokens is full, so the model no longer sees the oldest {} of the "
                      "exchanges; --ctx-size sets it",
                      length(), forgotten));
    }
    return request;
  }

  const GenerationFlags& flags_;
  const Model& model_;
  Generator& generator_;
  ChatRequest chat_;
  std::size_t kept_;  ///< The messages in front that are never forgotten.
  std::int32_t reasoning_budget_;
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

  KEEL_ASSIGN(ChatRequest opening, flags.chat.request());
  KEEL_ASSIGN(opening.messages, flags.opening());
  opening.json_schema = flags.generation.json_schema;
  opening.gbnf = flags.generation.gbnf;
  KEEL_ASSIGN(std::string first_turn, flags.first_turn.given() ? flags.first_turn.read() : std::string());
  LineReader input;
  if (flags.first_turn.given() && flags.single_turn && !input.is_interactive())
    KEEL_TRY(append_input(input, first_turn));
  KEEL_ASSIGN(const Model model, flags.engine.open_model(true));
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
