#include "base/errors.h"
#include "cli/commands/commands.h"
#include "cli/flags/common_flags.h"
#include "cli/flags/model_flags.h"
#include "cli/output/console.h"
#include "cli/prompt.h"
#include "models/open.h"
#include "models/vocabulary.h"

namespace keel::cli {
namespace {

/// Needs no weights, so that a file with only a vocabulary will do.
Result<text::Tokenizer> open_tokenizer(const ModelSource& source) {
  KEEL_ASSIGN(const formats::ModelFile file, source.open_file());
  KEEL_TRY(models::check_is_model(file.metadata()).within(file.path()));
  Result<text::Tokenizer> tokenizer = models::load_tokenizer(file.metadata());
  KEEL_TRY(tokenizer.status().within(file.path()));
  return tokenizer;
}

Status tokenize(CommandLine& line) {
  ModelSource source;
  Prompt prompt;
  text::EncodeOptions options;
  bool show_count = false;
  source.declare(line);
  prompt.declare(line, Prompt::Files::kAsBytes);
  line.add_check([&] { return prompt.check_given(); });
  line.add_flag("--no-bos", "Add neither BOS nor EOS, even if the model asks",
                [&] { options.add_bos = options.add_eos = false; });
  line.add_flag("--no-parse-special", "Treat markers such as <|im_end|> as plain text",
                [&] { options.parse_special = false; });
  line.add_flag("--show-count", "Print the number of tokens to standard error", [&] { show_count = true; });
  KEEL_TRY(parse_with_common_flags(line));

  KEEL_ASSIGN(const std::string text, prompt.read());
  KEEL_ASSIGN(const text::Tokenizer tokenizer, open_tokenizer(source));
  KEEL_ASSIGN(const std::vector<Token> tokens, tokenizer.encode(text, options));
  KEEL_TRY(print(json_line(Cell::list(tokens).value()) + "\n"));
  if (show_count) print_diagnostic(fmt::format("{} tokens\n", tokens.size()));
  return {};
}

}  // namespace

const Command kTokenize = {{"tokenize", "Print a text's token ids as a JSON array",
                            "A file with a vocabulary and no weights will do as the model.\n\n"
                            "Example:\n  keel tokenize -m model.gguf -p \"Hello, world\" --no-bos"},
                           tokenize};

}  // namespace keel::cli
