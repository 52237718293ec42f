#include "cli/generation.h"

#include "base/errors.h"
#include "cli/flags/values.h"
#include "cli/job.h"
#include "cli/output/console.h"
#include "cli/stopwatch.h"
#include "grammar/rules.h"
#include "os/text_file.h"

namespace keel::cli {

/// Whatever is wrong with it is wrong usage.
Status GenerationFlags::constrain(bool is_schema, std::string_view text) {
  if (!(is_schema ? gbnf : json_schema).empty())
    return {kInvalid, "a text can follow a schema or a grammar, but not both"};
  const Result<Grammar> compiled = is_schema ? Grammar::from_json_schema(text) : Grammar::from_gbnf(text);
  if (compiled.status().code() == StatusCode::kOutOfMemory) return compiled.status();
  if (!compiled.ok()) return {kInvalid, compiled.status().message()};
  (is_schema ? json_schema : gbnf) = text;
  grammar = *compiled;
  return {};
}

void GenerationFlags::declare(CommandLine& line) {
  line.add_value("-n,--predict,--n-predict", "N", "Most tokens to generate (default: -1, no limit)",
                 into_integer(max_tokens, -2));
  sampling.declare(line);
  const auto from_text = [this](bool is_schema) {
    return [this, is_schema](std::string_view text) { return constrain(is_schema, text); };
  };
  const auto from_file = [this](bool is_schema) {
    return [this, is_schema](std::string_view path) -> Status {
      if (!is_leader()) return {};
      KEEL_ASSIGN(const std::string text, text::read_prompt_file(std::string(path)));
      return constrain(is_schema, text);
    };
  };
  line.add_value("-j,--json-schema", "JSON", "Write a value of this schema; {} is any", from_text(true));
  line.add_value("-jf,--json-schema-file", "FILE", "The same, from a file", from_file(true));
  line.add_value("--grammar", "GBNF", "Write a text of this grammar", from_text(false));
  line.add_value("--grammar-file", "FILE", "The same, from a file", from_file(false));
  line.add_flag("-sp,--special", "Print control tokens too", [this] { show_special = true; });
  line.add_flag("--no-perf,--no-show-timings", "Do not print the speeds", [this] { show_speeds = false; });
}

GenerationRequest GenerationFlags::request(const Model& model, std::vector<Token> prompt) const {
  return {.prompt = std::move(prompt),
          .sampling = sampling.options(model.info()),
          .max_tokens = max_tokens,
          .show_special = show_special,
          .grammar = grammar};
}

/// The prompt's pass gives the first token, so generation is timed over the rest.
std::string Answer::speeds() const {
  return fmt::format(
      "prompt: {} tokens{}, {:.1f} tokens/s; generated: {} tokens{}{}", prompt_tokens,
      reused > 0 ? fmt::format(" after {} cached", reused) : "", prompt_tokens / prompt_seconds, generated,
      generated > 1 ? fmt::format(", {:.1f} tokens/s", (generated - 1) / generation_seconds) : "",
      drafted > 0 ? fmt::format("; drafted: {} tokens, {} accepted", drafted, accepted) : "");
}

Result<Answer> stream_answer(Generator& generator, const GenerationRequest& request,
                             const std::function<bool(Token)>& goes_on, bool shows_progress) {
  Answer answer;
  const ProgressCallback progress = [&](const Progress& now) {
    if (shows_progress && answer.generated == 0) show_progress(now);
    return goes_on(-1);
  };
  const Stopwatch time;
  KEEL_ASSIGN(const std::uint64_t number, generator.add(request));
  Status outcome;
  for (bool is_reasoning = false; outcome.ok() && generator.pending() > 0;) {
    const auto results = generator.step(progress);
    outcome = results.status();
    if (!results.ok() || results->empty()) continue;
    const Generated& next = results->front();
    if (answer.generated == 0) answer.prompt_seconds = time.seconds();
    answer.generation_seconds = time.seconds() - answer.prompt_seconds;
    answer.text += next.text;
    answer.reasoning += next.reasoning;
    answer.finish = next.finish;
    answer.generated = next.token_count;
    answer.reused = next.reused;
    answer.drafted = next.drafted_count;
    answer.accepted = next.accepted_count;
    answer.prompt_tokens = static_cast<std::int32_t>(request.prompt.size()) - next.reused;
    print_diagnostic(next.reasoning);
    is_reasoning = is_reasoning || !next.reasoning.empty();
    if (!next.text.empty() && std::exchange(is_reasoning, false)) print_diagnostic("\n\n");
    outcome = next.failure.ok() ? print_generated(next.text) : next.failure;
    if (!goes_on(next.token)) break;
  }
  generator.cancel(number);
  if (request.grammar && grammar::Rules::of(*request.grammar).checks_content &&
      answer.finish == Finish::kMaxTokens)
    print_note("--predict has cut the answer off before its schema or grammar was complete");
  if (outcome.ok() || (outcome.code() == StatusCode::kCancelled && !goes_on(-1))) return answer;
  if (!answer.text.empty() && !answer.text.ends_with('\n')) print_diagnostic("\n");
  return outcome;
}

}  // namespace keel::cli
