#include <algorithm>

#include "base/errors.h"
#include "base/strings.h"
#include "base/utf8.h"
#include "cli/commands/commands.h"
#include "cli/flags/cache_flags.h"
#include "cli/flags/model_flags.h"
#include "cli/flags/speculation_flags.h"
#include "cli/flags/values.h"
#include "cli/generation.h"
#include "cli/job.h"
#include "cli/output/console.h"
#include "cli/prompt.h"

namespace keel::cli {
namespace {

struct RunFlags {
  EngineFlags engine;
  CacheFlags cache;
  SpeculationFlags speculation;
  Prompt prompt;
  GenerationFlags generation;
  std::vector<std::string> stop_texts;
  bool show_prompt = false;

  void declare(CommandLine& line) {
    engine.declare(line, "Context length (default: the model's, shrunk to fit)");
    cache.declare_disk(line);
    speculation.declare(line);
    prompt.declare(line, Prompt::Files::kAsText);
    line.add_check([this] { return prompt.check_given(); });
    generation.declare(line);
    line.add_value("-r,--reverse-prompt", "TEXT", "Stop after this text; may be repeated",
                   [this](std::string_view text) { return into_text(stop_texts.emplace_back())(text); });
    line.add_check([this] {
      if (generation.grammar && !stop_texts.empty())
        return Status(kInvalid, "--reverse-prompt could cut off the value that --json-schema asks for");
      for (std::string& text : stop_texts) text = prompt.expand_argument(text);
      return Status();
    });
    line.add_flag("--display-prompt", "Print the prompt before its continuation",
                  [this] { show_prompt = true; });
    line.add_flag("--no-display-prompt", "", [this] { show_prompt = false; });
  }
};

/// Watches a stream of pieces for any of some texts.
class StopTexts {
 public:
  explicit StopTexts(std::span<const std::string> texts) : texts_(texts) {
    for (const std::string& text : texts) longest_ = std::max(longest_, text.size());
  }

  bool completed_by(std::string_view piece) {
    tail_.erase(0, tail_.size() - std::min(tail_.size(), longest_));
    tail_ += piece;
    return std::any_of(texts_.begin(), texts_.end(),
                       [this](const std::string& text) { return tail_.find(text) != std::string::npos; });
  }

 private:
  std::span<const std::string> texts_;
  std::size_t longest_ = 0;
  std::string tail_;
};

Status run(CommandLine& line) {
  RunFlags flags;
  flags.declare(line);
  KEEL_TRY(parse_and_join(line));

  KEEL_ASSIGN(const std::string text, flags.prompt.read());
  KEEL_ASSIGN(const Model model, flags.engine.open_model(true));
  KEEL_ASSIGN(const std::vector<Token> prompt,
              tokenize_together(model, text, {.context_length = flags.engine.longest_prompt(model)}));
  KEEL_TRY(flags.engine.check_prompt(model, prompt.size()));
  GenerationRequest request = flags.generation.request(model, prompt);
  KEEL_ASSIGN(const Sampler seeded, Sampler::create(request.sampling));
  request.sampling.seed = seeded.seed();
  // Only a later run can reuse this prompt.
  KEEL_ASSIGN(
      const ContextOptions options,
      flags.speculation.added_to(flags.cache.added_to({.length = flags.engine.length().value_or(0),
                                                       .min_length = static_cast<std::int32_t>(prompt.size()),
                                                       .cache_bytes = 0})));
  if (!is_leader()) return flags.engine.follow_generator(model, options);
  KEEL_ASSIGN(Generator generator, flags.engine.create_generator(model, options));
  std::string shown;
  if (text::Utf8Stream stream; flags.show_prompt) {
    shown = stream.push(text);
    KEEL_TRY(print_generated(shown.append(stream.finish())));
  }
  StopTexts stop_texts(flags.stop_texts);
  const auto goes_on = [&](Token token) {
    return token < 0 || !stop_texts.completed_by(model.piece(token, true));
  };
  KEEL_ASSIGN(const Answer answer, stream_answer(generator, request, goes_on, !flags.show_prompt));
  // The newline that sets diagnostics apart goes to standard error, so that the output is just the text.
  if (shown += answer.text; !shown.empty() && !shown.ends_with('\n')) print_diagnostic("\n");
  if (answer.finish == Finish::kEndToken && trim(answer.text).empty() && !request.grammar) {
    print_note(
        "the model ended the text at once. An instruct model expects a conversation, which 'keel chat' gives "
        "it");
  }
  if (answer.finish == Finish::kContextFull) {
    print_note(fmt::format("stopped because the context of {} tokens is full; --ctx-size sets it",
                           generator.options().length));
  }
  if (flags.generation.show_speeds)
    print_diagnostic(fmt::format("{}; seed: {}\n", answer.speeds(), seeded.seed()));
  return {};
}

}  // namespace

const Command kRun = {
    {"run", "Continue a text",
     "The continuation streams to standard output. A model's general.sampling.* keys replace\n"
     "the sampling defaults.\n\n"
     "Example:\n  keel run -m model.gguf -p \"The capital of France is\" -n 32 --temp 0"},
    run};

}  // namespace keel::cli
