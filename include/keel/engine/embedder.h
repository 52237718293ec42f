#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "keel/base/progress.h"
#include "keel/engine/model.h"
#include "keel/engine/pooling.h"

namespace keel {

struct EmbedderOptions {
  /// The most tokens in a text, or in a pair of texts. 0 means the length that the model is meant for.
  std::int32_t length = 0;
  /// Short texts share a forward pass of about this many tokens. A longer text still takes one pass.
  std::int32_t pass_tokens = 512;
  /// It replaces the model's own. A model that generates text has none, and needs this.
  std::optional<Pooling> pooling;
};

struct EmbedOptions {
  bool truncate = false;  ///< Cuts the end off a text that is too long, which is otherwise refused.
  /// If it is above 0, only so many first values of a vector are kept. That suits a model that was trained
  /// for it.
  std::int32_t dimensions = 0;
  std::optional<bool> normalize;  ///< Whether vectors get a length of 1. If it is unset, the model decides.
  /// The name of one of the model's prompts, such as "query", to put in front of each text. If it is unset,
  /// the model's default applies, and an empty name means none.
  std::optional<std::string> prompt_name;
};

/// A vector for each text, or a score for each document.
struct Embeddings {
  std::size_t dimensions = 0;
  std::vector<float> values;      ///< Row by row.
  std::uint64_t token_count = 0;  ///< Of all the texts.

  std::size_t size() const { return dimensions > 0 ? values.size() / dimensions : 0; }
  std::span<const float> operator[](std::size_t row) const {
    return std::span(values).subspan(row * dimensions, dimensions);
  }
};

/// Embeds or reranks texts. It is a shared handle that any number of threads may use, and they take turns by
/// forward pass. On the CPU, the result for a text has the same bits whatever other texts come with it.
///
/// Text stays text: "[SEP]" in a text is not the separator. Each call waits, and `progress` can cancel it
/// between passes.
class Embedder {
 public:
  /// Loads the model's weights unless they are loaded. Memory for long texts is taken when the first one
  /// comes.
  static Result<Embedder> create(const Model& model, const EmbedderOptions& options = {},
                                 const ProgressCallback& progress = {}) noexcept;

  /// Returns the options in effect, with the length and the pooling set.
  const EmbedderOptions& options() const noexcept;
  /// Returns the size of a whole vector, which is 1 for a reranker.
  std::int32_t dimensions() const noexcept;

  Result<Embeddings> embed(std::span<const std::string_view> texts, const EmbedOptions& options = {},
                           const ProgressCallback& progress = {}) const noexcept;
  /// The same for what `Model::tokenize` returns, special tokens included. It refuses ids that can be seen to
  /// come from another tokenizer, with Cause::kForeignTokens. No prompt is added.
  Result<Embeddings> embed_tokens(std::span<const std::vector<Token>> texts, const EmbedOptions& options = {},
                                  const ProgressCallback& progress = {}) const noexcept;
  /// Scores each document for the query, in their order. A score is the model's logit: the higher, the more
  /// relevant. Of the options, only `truncate` and `prompt_name` apply.
  Result<Embeddings> rerank(std::string_view query, std::span<const std::string_view> documents,
                            const EmbedOptions& options = {},
                            const ProgressCallback& progress = {}) const noexcept;

 private:
  class State;
  explicit Embedder(std::shared_ptr<State> state) noexcept : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

}  // namespace keel
