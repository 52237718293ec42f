#include <filesystem>

#include "base/errors.h"
#include "cli/commands/commands.h"
#include "cli/flags/common_flags.h"
#include "cli/flags/model_flags.h"
#include "cli/flags/values.h"
#include "cli/output/console.h"
#include "cli/prompt.h"
#include "convert/importance_matrix.h"
#include "runtime/model_state.h"

namespace keel::cli {
namespace {

constexpr std::int32_t kDefaultImportanceChunk = 512;

/// The same model on the same devices, whose passes add to the matrix.
Result<Model> observed_copy(const Model& model, models::ImportanceMatrix& importance) {
  const engine::ModelState& state = engine::ModelState::of(model);
  models::Model copy = state.model;
  copy.observe([&](const std::string& weight, std::int64_t matrices, std::int64_t matrix,
                   std::span<const float> row) { importance.add(weight, matrices, matrix, row); });
  KEEL_ASSIGN(engine::Placement placement,
              engine::Placement::create(state.placement.list(), state.placement.options()));
  return engine::ModelState::wrap(std::move(copy), std::move(placement));
}

std::string name_of_text(const CommandLine& line) {
  for (const auto& [option, value] : line.given()) {
    if (option == "--file") return std::filesystem::path(value).filename();
  }
  return "prompt";
}

Status compute_importance(CommandLine& line) {
  EngineFlags engine;
  Prompt prompt;
  std::string output_path;
  std::int32_t max_chunks = -1;
  engine.declare(line, "Tokens per chunk (default: 512; 0 for the model's)");
  prompt.declare(line, Prompt::Files::kAsText);
  line.add_output("-o,--out,--output,--output-file", "FILE.gguf", "The file to write",
                  into_text(output_path));
  require(line, output_path, "--out FILE.gguf");
  line.add_value("--chunks", "N", "Most chunks to read (default: -1, all)", [&](std::string_view text) {
    max_chunks = -1;
    return text == "-1" ? Status() : into_integer(max_chunks, 1)(text);
  });
  line.add_check([&] { return prompt.check_given(); });
  KEEL_TRY(parse_with_common_flags(line));

  KEEL_ASSIGN(const std::string text, prompt.read());
  KEEL_ASSIGN(const Model model, engine.open_model());
  KEEL_ASSIGN(const std::vector<Token> tokens, model.tokenize(text, {.parse_special = false}));
  const std::int32_t length =
      engine.length() == 0 ? model.info().context_length : engine.length().value_or(kDefaultImportanceChunk);
  const auto chunk_size = static_cast<std::size_t>(length);
  const std::size_t chunks = std::min(tokens.size() / chunk_size, static_cast<std::size_t>(max_chunks));
  if (chunks == 0) {
    return error(StatusCode::kOutOfRange,
                 "the text has {} tokens, and a chunk needs {}. Use a longer text or a smaller --ctx-size.",
                 tokens.size(), length);
  }

  models::ImportanceMatrix importance;
  importance.dataset = name_of_text(line);
  importance.chunks = static_cast<std::uint32_t>(chunks);
  importance.chunk_size = static_cast<std::uint32_t>(length);
  KEEL_ASSIGN(const Model observed, observed_copy(model, importance));
  // Every input of a pass is kept until its end, so a pass has fewer tokens than usual.
  constexpr std::int32_t kMostPassTokens = 128;
  ContextOptions options = engine.completed({.length = length, .pass_logits = 1});
  options.pass_tokens = std::min(options.pass_tokens, kMostPassTokens);
  KEEL_ASSIGN(Context context, Context::create(observed, options, show_byte_progress));
  for (std::size_t start = 0; start < chunks * chunk_size; start += chunk_size) {
    const ProgressCallback progress = [&](const Progress& pass) {
      return show_progress({"reading", start + pass.done, chunks * chunk_size});
    };
    progress({});
    // The last token's logits show whether the activations were finite.
    std::vector<BatchItem> batch = make_batch(std::span(tokens).subspan(start, chunk_size), chunk_size - 1);
    batch.front().token = model.info().first_token.value_or(batch.front().token);
    KEEL_TRY(context.clear(0));
    KEEL_TRY(context.decode(batch, {}, progress));
  }
  KEEL_TRY(importance.write(output_path));
  print_diagnostic(fmt::format("{} matrices, from {} tokens\n", importance.size(), chunks * chunk_size));
  return {};
}

}  // namespace

const Command kImatrix = {
    {"imatrix", "Compute an importance matrix for quantizing",
     "The model reads the text in chunks. Give the file to keel convert or to llama-quantize.\n\n"
     "Example:\n  keel imatrix -m model-f16.gguf -f calibration.txt --out imatrix.gguf"},
    compute_importance};

}  // namespace keel::cli
