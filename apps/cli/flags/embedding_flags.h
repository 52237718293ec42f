#pragma once

#include "cli/flags/model_flags.h"
#include "keel/engine/embedder.h"

namespace keel::cli {

/// The options that `embed` and `serve` share.
struct EmbeddingFlags {
  std::optional<Pooling> pooling;
  bool wants_reranker = false;
  EmbedOptions options;

  void declare(CommandLine& line);
  Result<Embedder> create(const EngineFlags& engine, const Model& model,
                          const ProgressCallback& progress) const;
};

}  // namespace keel::cli
