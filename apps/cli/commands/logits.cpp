#include "base/errors.h"
#include "base/strings.h"
#include "cli/commands/commands.h"
#include "cli/flags/model_flags.h"
#include "cli/flags/values.h"
#include "cli/job.h"
#include "cli/output/console.h"
#include "cli/prompt.h"
#include "formats/npy.h"

namespace keel::cli {
namespace {

/// "5,9,2", or "[5, 9, 2]" as `keel tokenize` prints it.
Result<std::vector<Token>> parse_tokens(std::string_view text) {
  text = trim(text);
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  std::vector<Token> tokens;
  for (const std::string_view item : split(text, ',')) {
    KEEL_ASSIGN(const Token token, parse_integer(item, 0));
    tokens.push_back(token);
  }
  return tokens;
}

Status write_logits(CommandLine& line) {
  EngineFlags engine;
  Prompt prompt;
  std::vector<Token> tokens;
  std::string output_path;
  engine.declare(line, "Context length (default: as long as the input)");
  line.add_value("--tokens", "ID,ID,...", "Token ids, instead of a text",
                 [&](std::string_view text) -> Status {
                   KEEL_ASSIGN(tokens, parse_tokens(text));
                   return {};
                 });
  prompt.declare(line, Prompt::Files::kAsText);
  line.add_output("--out", "FILE.npy", "Where the logits go", into_text(output_path));
  require(line, output_path, "--out FILE.npy");
  line.add_check([&]() -> Status {
    if (prompt.given() != tokens.empty())
      return {StatusCode::kInvalidArgument, "give one of --tokens, -p and -f"};
    return {};
  });
  KEEL_TRY(parse_and_join(line));

  KEEL_ASSIGN(const Model model, engine.open_model());
  if (prompt.given()) {
    KEEL_ASSIGN(const std::string text, prompt.read());
    KEEL_ASSIGN(tokens, tokenize_together(model, text, {.context_length = engine.longest_prompt(model)}));
  }
  KEEL_TRY(engine.check_prompt(model, tokens.size()));
  const auto count = static_cast<std::int32_t>(tokens.size());
  std::optional<formats::NpyWriter> output;
  if (is_leader()) {
    KEEL_ASSIGN(formats::NpyWriter file,
                formats::NpyWriter::create(output_path, count, model.info().vocab_size));
    output.emplace(std::move(file));
  }
  KEEL_ASSIGN(Context context,
              engine.create_context(model, {.length = engine.length().value_or(count), .min_length = count}));
  KEEL_TRY(context.decode(
      make_batch(tokens, 0),
      [&](std::size_t, std::span<const float> logits) { return output ? output->write(logits) : Status(); },
      show_progress));
  return output ? output->commit() : Status();
}

}  // namespace

const Command kLogits = {{"logits", "Write the logits at every position to a NumPy file",
                          "The file holds float32 [tokens, vocabulary].\n\n"
                          "Example:\n  keel logits -m model.gguf --tokens 5,9,2 --out logits.npy"},
                         write_logits};

}  // namespace keel::cli
