#include "cli/flags/embedding_flags.h"

#include "base/errors.h"
#include "cli/flags/values.h"

namespace keel::cli {

void EmbeddingFlags::declare(CommandLine& line) {
  line.add_value("--pooling", "KIND", "mean, cls or last, in place of the model's own",
                 [this](std::string_view text) -> Status {
                   KEEL_ASSIGN(const std::size_t choice, parse_choice(text, {"rank", "mean", "cls", "last"}));
                   wants_reranker = wants_reranker || choice == 0;
                   if (choice > 0) pooling = static_cast<Pooling>(choice);
                   return {};
                 });
  line.add_flag("--rerank,--reranking", "", [this] { wants_reranker = true; });
  line.add_value("--embd-normalize", "N",
                 "2 gives vectors a length of 1, and -1 does not (default: as the model says)",
                 [this](std::string_view text) -> Status {
                   KEEL_ASSIGN(const std::size_t choice, parse_choice(text, {"-1", "2"}));
                   options.normalize = choice == 1;
                   return {};
                 });
  line.add_flag("--truncate", "Cut the end off a text that is too long to embed",
                [this] { options.truncate = true; });
}

Result<Embedder> EmbeddingFlags::create(const EngineFlags& engine, const Model& model,
                                        const ProgressCallback& progress) const {
  const bool reranks = model.info().task == ModelTask::kRerank;
  if (wants_reranker && !reranks)
    return error(StatusCode::kUnsupported, "this {} model is no reranker. Choose a cross-encoder.",
                 model.info().architecture);
  if (reranks && pooling) return Status(kInvalid, "a reranker has its own pooling. Leave out --pooling.");
  const EmbedderOptions settled = {engine.length().value_or(0), engine.completed({}).pass_tokens, pooling};
  return Embedder::create(model, settled, progress);
}

}  // namespace keel::cli
