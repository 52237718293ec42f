#include <algorithm>

#include "base/errors.h"
#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/console.h"
#include "cli/model_flags.h"
#include "cli/prompt.h"
#include "cli/sampling_flags.h"
#include "cli/stopwatch.h"
#include "cli/values.h"
#include "text/utf8.h"

namespace keel::cli {
namespace {

struct RunFlags {
  EngineFlags engine;
  Prompt prompt;
  SamplingFlags sampling;
  std::int32_t max_tokens = -1;
  std::vector<std::string> stop_texts;
  bool show_special = false;
  bool show_prompt = false;
  bool show_speeds = true;

  void declare(CommandLine& line) {
    engine.declare(line, "Context length (default: the model's, shrunk to fit)");
    prompt.declare(line, Prompt::Files::kAsText);
    line.add_check([this] { return prompt.check_given(); });
    line.add_value("-n,--predict,--n-predict", "N", "Most tokens to generate (default: -1, no limit)",
                   into_integer(max_tokens, -2));
    sampling.declare(line);
    line.add_value("-r,--reverse-prompt", "TEXT", "Stop after this text; may be repeated",
                   [this](std::string_view text) { return into_text(stop_texts.emplace_back())(text); });
    line.add_check([this] {
      for (std::string& text : stop_texts) text = prompt.expand_argument(text);
      return Status();
    });
    line.add_flag("-sp,--special", "Print control tokens too", [this] { show_special = true; });
    line.add_flag("--display-prompt", "Print the prompt before its continuation",
                  [this] { show_prompt = true; });
    line.add_flag("--no-display-prompt", "", [this] { show_prompt = false; });
    line.add_flag("--no-perf,--no-show-timings", "Do not print the speeds", [this] { show_speeds = false; });
  }
};

/// Streams pieces to standard output as valid UTF-8.
class TextOutput {
 public:
  Status write(std::string_view bytes) { return emit(stream_.push(bytes)); }

  /// The newline that sets diagnostics apart goes to standard error, so that the output is just the text.
  Status finish() {
    const Status outcome = emit(stream_.finish());
    if (!at_line_start_) print_diagnostic("\n");
    return outcome;
  }

 private:
  Status emit(std::string_view text) {
    if (!text.empty()) at_line_start_ = text.back() == '\n';
    return print(text);
  }

  text::Utf8Stream stream_;
  bool at_line_start_ = true;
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

struct Summary {
  double prompt_seconds = 0;
  double generation_seconds = 0;
  std::int32_t generated = 0;
  bool context_full = false;
};

Result<Summary> generate(const RunFlags& flags, const Model& model, Context& context, Sampler& sampler,
                         std::span<const Token> prompt, TextOutput& output) {
  Token next = 0;
  const LogitsCallback sample = [&](std::size_t, std::span<const float> logits) -> Status {
    KEEL_ASSIGN(next, sampler.sample(logits));
    return sampler.accept(next);
  };
  Summary summary;
  const Stopwatch prompt_time;
  KEEL_TRY(sampler.accept(prompt));
  KEEL_TRY(context.decode(make_batch(prompt, prompt.size() - 1), sample,
                          flags.show_prompt ? nullptr : show_progress));
  summary.prompt_seconds = prompt_time.seconds();

  const std::vector<Token>& end_tokens = model.info().end_tokens;
  StopTexts stop_texts(flags.stop_texts);
  const Stopwatch generation_time;
  while (summary.generated != flags.max_tokens) {
    ++summary.generated;
    KEEL_TRY(output.write(model.piece(next, flags.show_special)));
    const bool is_end = std::find(end_tokens.begin(), end_tokens.end(), next) != end_tokens.end();
    if (is_end || stop_texts.completed_by(model.piece(next, true)) || summary.generated == flags.max_tokens)
      break;
    summary.context_full = context.size(0) == context.options().length;
    if (summary.context_full) break;
    const BatchItem item{next, 0, true};
    KEEL_TRY(context.decode({&item, 1}, sample));
  }
  summary.generation_seconds = generation_time.seconds();
  return summary;
}

/// The prompt's pass gives the first token, so generation is timed over the rest.
std::string describe_speeds(const Summary& summary, std::size_t prompt_tokens, std::uint64_t seed) {
  const std::string rate =
      summary.generated > 1
          ? fmt::format(", {:.1f} tokens/s", (summary.generated - 1) / summary.generation_seconds)
          : "";
  return fmt::format("prompt: {} tokens, {:.1f} tokens/s; generated: {} tokens{}; seed: {}\n", prompt_tokens,
                     static_cast<double>(prompt_tokens) / summary.prompt_seconds, summary.generated, rate,
                     seed);
}

Status run(CommandLine& line) {
  RunFlags flags;
  flags.declare(line);
  KEEL_TRY(parse_with_common_flags(line));

  KEEL_ASSIGN(const std::string text, flags.prompt.read());
  KEEL_ASSIGN(const Model model, flags.engine.open_model());
  KEEL_ASSIGN(const std::vector<Token> prompt, model.tokenize(text));
  KEEL_TRY(flags.engine.check_prompt(model, prompt.size()));
  KEEL_ASSIGN(Sampler sampler, Sampler::create(flags.sampling.options(model.info())));
  KEEL_ASSIGN(Context context,
              flags.engine.create_context(model, {.length = flags.engine.length().value_or(0),
                                                  .min_length = static_cast<std::int32_t>(prompt.size()),
                                                  .pass_logits = 1}));
  TextOutput output;
  if (flags.show_prompt) KEEL_TRY(output.write(text));
  const Result<Summary> summary = generate(flags, model, context, sampler, prompt, output);
  Status finished = output.finish();
  KEEL_TRY(summary.status());
  if (summary->context_full) {
    print_note(fmt::format("stopped because the context of {} tokens is full; --ctx-size sets it",
                           context.options().length));
  }
  if (flags.show_speeds) print_diagnostic(describe_speeds(*summary, prompt.size(), sampler.seed()));
  return finished;
}

}  // namespace

const Command kRun = {
    {"run", "Continue a text",
     "The continuation streams to standard output. A model's general.sampling.* keys replace\n"
     "the sampling defaults.\n\n"
     "Example:\n  keel run -m model.gguf -p \"The capital of France is\" -n 32 --temp 0"},
    run};

}  // namespace keel::cli
