#include <algorithm>
#include <numeric>

#include "base/errors.h"
#include "base/strings.h"
#include "cli/commands/commands.h"
#include "cli/flags/embedding_flags.h"
#include "cli/flags/values.h"
#include "cli/job.h"
#include "cli/output/console.h"
#include "cli/prompt.h"
#include "formats/npy.h"
#include "os/text_file.h"

namespace keel::cli {
namespace {

struct EmbedCommandFlags {
  EngineFlags engine;
  EmbeddingFlags embedding;
  std::vector<std::string> arguments;
  std::string file;
  std::string separator = "\n";
  bool escapes = true;
  std::optional<std::string> query;
  Format format = Format::kMarkdown;
  std::string output_path;

  void declare(CommandLine& line) {
    engine.declare(line, "The most tokens in a text (default: what the model is meant for)");
    line.add_value("-p,--prompt", "TEXT", "A text; give it again for more", [this](std::string_view text) {
      arguments.emplace_back(text);
      return text::check_text(text);
    });
    line.add_value("-f,--file", "FILE", "A text on each line; - is standard input", into_text(file));
    line.add_value("--embd-separator", "TEXT", "What divides the file's texts, in place of a newline",
                   [this](std::string_view text) {
                     separator = expand_escapes(text);
                     return text.empty() ? Status(kInvalid, "the separator is empty") : Status();
                   });
    line.add_flag("--no-escape", "Leave the backslashes in -p alone", [this] { escapes = false; });
    line.add_value("--query", "TEXT", "Rerank: score each text for this query",
                   [this](std::string_view text) {
                     query = text;
                     return text::check_text(text);
                   });
    embedding.declare(line);
    line.add_value("--dimensions", "N", "Keep only the first N values of each vector",
                   into_integer(embedding.options.dimensions, 1));
    line.add_value("--prompt-name", "NAME", "One of the model's prompts, such as query, to put in front",
                   [this](std::string_view text) {
                     embedding.options.prompt_name = text;
                     return Status();
                   });
    add_format_option(line, format);
    line.add_output("--out", "FILE.npy", "Write float32 [texts, dimensions] instead", into_text(output_path));
    line.add_check([this] {
      embedding.wants_reranker = embedding.wants_reranker || query;
      if (query && embedding.options.dimensions > 0)
        return Status(kInvalid, "--dimensions is for vectors, and --query gives scores");
      return arguments.empty() != file.empty() ? Status()
                                               : Status(kInvalid, "give the texts with either -p or -f");
    });
  }

  std::string expanded(const std::string& text) const { return escapes ? expand_escapes(text) : text; }

  /// Except at the end, a blank line is a text too, so that row i of the result belongs to line i.
  Result<std::vector<std::string>> read_texts() const {
    std::vector<std::string> texts(arguments.size());
    std::ranges::transform(arguments, texts.begin(),
                           [this](const std::string& text) { return expanded(text); });
    if (file.empty()) return texts;
    KEEL_ASSIGN(std::string all, text::read_prompt_file(file == "-" ? "/dev/stdin" : file));
    if ((all + '\n').ends_with(separator)) all += '\n';
    for (std::size_t begin = 0; begin <= all.size(); begin += texts.back().size() + separator.size())
      texts.push_back(all.substr(begin, all.find(separator, begin) - begin));
    while (!texts.empty() && trim(texts.back()).empty()) texts.pop_back();
    if (texts.empty()) return error(kInvalid, "{} has no text", file);
    return texts;
  }
};

Status print_embeddings(const Embeddings& result, bool are_scores, Format format) {
  std::vector<std::size_t> order(result.size());
  std::iota(order.begin(), order.end(), 0);
  if (are_scores)
    std::ranges::sort(order, {}, [&](std::size_t index) { return std::pair(-result.values[index], index); });
  TablePrinter table(format);
  for (const std::size_t index : order) {
    KEEL_TRY(table.add({{"index", index, Align::kRight},
                        are_scores ? Field{"relevance_score", result.values[index], Align::kRight}
                                   : Field{"embedding", Cell::list(result[index])}}));
  }
  return table.finish();
}

Status embed_texts(CommandLine& line) {
  EmbedCommandFlags flags;
  flags.declare(line);
  KEEL_TRY(parse_and_join(line));
  KEEL_ASSIGN(const std::vector<std::string> texts, flags.read_texts());
  const std::vector<std::string_view> views(texts.begin(), texts.end());
  KEEL_ASSIGN(const Model model, flags.engine.open_model());
  if (model.info().task == ModelTask::kRerank && !flags.query)
    return {kInvalid, "this model is a reranker, which scores texts for a query. Give one with --query."};
  KEEL_ASSIGN(const Embedder embedder, flags.embedding.create(flags.engine, model, show_byte_progress));

  const EmbedOptions& options = flags.embedding.options;
  std::optional<formats::NpyWriter> output;
  if (!flags.output_path.empty()) {
    const std::int32_t columns = options.dimensions > 0 ? options.dimensions : embedder.dimensions();
    KEEL_ASSIGN(formats::NpyWriter file,
                formats::NpyWriter::create(flags.output_path, std::ssize(texts), columns));
    output.emplace(std::move(file));
  }
  KEEL_ASSIGN(const Embeddings result,
              flags.query ? embedder.rerank(flags.expanded(*flags.query), views, options, show_progress)
                          : embedder.embed(views, options, show_progress));
  if (!output) return print_embeddings(result, flags.query.has_value(), flags.format);
  KEEL_TRY(output->write(result.values));
  return output->commit();
}

}  // namespace

const Command kEmbed = {
    {"embed", "Turn texts into vectors, or rank them for a query",
     "Texts are numbered from 0. With --query, the best is printed first.\n\n"
     "Example:\n  keel embed -hf sentence-transformers/all-MiniLM-L6-v2 -p \"A cat\" -p \"A dog\" -o json"},
    embed_texts};

}  // namespace keel::cli
