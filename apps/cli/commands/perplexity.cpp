#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "cli/commands/commands.h"
#include "cli/flags/model_flags.h"
#include "cli/flags/values.h"
#include "cli/job.h"
#include "cli/output/console.h"
#include "cli/prompt.h"
#include "cli/stopwatch.h"

namespace keel::cli {
namespace {

constexpr std::int32_t kDefaultChunk = 512;
constexpr std::int32_t kShortestChunk = 3;  ///< The least that has a position to score.

/// Sums of the negative log-likelihoods of the scored tokens.
class Score {
 public:
  void add(std::span<const float> logits, Token actual) {
    const float largest = *std::max_element(logits.begin(), logits.end());
    double total = 0;
    for (const float logit : logits) total += std::exp(logit - largest);
    const double surprise = std::log(total) + largest - logits[actual];
    sum_ += surprise;
    sum_of_squares_ += surprise * surprise;
    ++count_;
  }

  std::int64_t count() const { return count_; }
  double perplexity() const { return std::exp(mean()); }
  /// One standard error.
  double uncertainty() const {
    const double variance = sum_of_squares_ / static_cast<double>(count_) - mean() * mean();
    return count_ > 1 && variance > 0 ? perplexity() * std::sqrt(variance / static_cast<double>(count_ - 1))
                                      : 0;
  }

 private:
  double mean() const { return sum_ / static_cast<double>(count_); }

  double sum_ = 0;
  double sum_of_squares_ = 0;
  std::int64_t count_ = 0;
};

/// The first half of a chunk is only context; each position of the second predicts the next token.
Status score_chunk(const ModelInfo& model, Context& context, std::span<const Token> chunk, Score& score,
                   const ProgressCallback& progress) {
  // The last token is only predicted, so no decode checks it.
  if (chunk.back() >= model.vocab_size) {
    return error(StatusCode::kBadData, "the tokenizer gave token {}, but the model has only {}", chunk.back(),
                 model.vocab_size);
  }
  std::vector<BatchItem> batch = make_batch(chunk.first(chunk.size() - 1), chunk.size() / 2);
  batch.front().token = model.first_token.value_or(chunk.front());
  KEEL_TRY(context.clear(0));
  const LogitsCallback add = [&](std::size_t position, std::span<const float> logits) {
    score.add(logits, chunk[position + 1]);
    return Status();
  };
  return context.decode(batch, add, progress);
}

Status measure_perplexity(CommandLine& line) {
  EngineFlags engine;
  Prompt prompt;
  std::int32_t max_chunks = -1;
  Format format = Format::kMarkdown;
  engine.declare(line, "Tokens per chunk (default: 512; 0 for the model's)");
  prompt.declare(line, Prompt::Files::kAsText);
  line.add_value("--chunks", "N", "Most chunks to score (default: -1, all)", [&](std::string_view text) {
    max_chunks = -1;
    return text == "-1" ? Status() : into_integer(max_chunks, 1)(text);
  });
  add_format_option(line, format);
  line.add_check([&] {
    const std::int32_t length = engine.length().value_or(0);
    if (length == 0 || length >= kShortestChunk) return prompt.check_given();
    return error(StatusCode::kInvalidArgument, "--ctx-size must be at least {} to score anything",
                 kShortestChunk);
  });
  KEEL_TRY(parse_and_join(line));

  KEEL_ASSIGN(const std::string text, prompt.read());
  KEEL_ASSIGN(const Model model, engine.open_model());
  KEEL_ASSIGN(const std::vector<Token> tokens, tokenize_together(model, text, {.parse_special = false}));
  const std::int32_t length = engine.length() == 0 ? std::max(model.info().context_length, kShortestChunk)
                                                   : engine.length().value_or(kDefaultChunk);
  const auto chunk_size = static_cast<std::size_t>(length);
  std::size_t chunks = tokens.size() / chunk_size;
  if (chunks < 2) {
    return error(
        StatusCode::kOutOfRange,
        "the text has {} tokens, and a context of {} needs at least {}. Use a longer text or a smaller "
        "--ctx-size.",
        tokens.size(), length, 2 * chunk_size);
  }
  if (max_chunks > 0) chunks = std::min<std::size_t>(chunks, max_chunks);
  KEEL_ASSIGN(Context context, engine.create_context(model, {.length = length}));

  Score score;
  const Stopwatch time;
  for (std::size_t start = 0; start < chunks * chunk_size; start += chunk_size) {
    const std::string task = start == 0 ? "perplexity" : fmt::format("perplexity {:.4f}", score.perplexity());
    const ProgressCallback progress = [&](const Progress& pass) {
      return show_progress({task, start + pass.done, chunks * chunk_size});
    };
    progress({});
    KEEL_TRY(
        score_chunk(model.info(), context, std::span(tokens).subspan(start, chunk_size), score, progress));
  }
  print_diagnostic(fmt::format("{} tokens, {:.1f} tokens/s\n", chunks * chunk_size,
                               static_cast<double>(chunks * chunk_size) / time.seconds()));

  const auto rounded = [&](double value) {
    return format == Format::kMarkdown ? Cell(fmt::format("{:.4f}", value)) : Cell(value);
  };
  return print_record(format, {{"model", engine.source().name},
                               {"n_ctx", length, Align::kRight},
                               {"chunks", chunks, Align::kRight},
                               {"scored_tokens", score.count(), Align::kRight},
                               {"perplexity", rounded(score.perplexity()), Align::kRight},
                               {"uncertainty", rounded(score.uncertainty()), Align::kRight}});
}

}  // namespace

const Command kPerplexity = {
    {"perplexity", "Measure how well a model predicts a text",
     "As in llama-perplexity, the text is cut into chunks and the second half of each is\n"
     "scored. Lower is better.\n\n"
     "Example:\n  keel perplexity -m model.gguf -f wiki.test.raw --chunks 20"},
    measure_perplexity};

}  // namespace keel::cli
