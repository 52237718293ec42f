#pragma once

#include "keel/engine/embedder.h"
#include "runtime/model_state.h"
#include "runtime/packed_batch.h"

namespace keel::engine {

/// Turns what a caller gives an Embedder into the tokens that its model expects: with the prompt and the
/// special tokens, and within the length. The messages of failures call each text by its `number`, which
/// counts from 0.
class TextFramer {
 public:
  static Result<TextFramer> create(const ModelState& model, std::int32_t length, const EmbedOptions& options);

  Result<PackedText> text(std::string_view text, std::size_t number) const;
  Result<PackedText> tokens(std::span<const Token> tokens, std::size_t number) const;

  /// The tokens of a query, for `pair`.
  Result<std::vector<Token>> query(std::string_view text) const { return encode(prompt_, text, "the query"); }
  Result<PackedText> pair(std::span<const Token> query, std::string_view document, std::size_t number) const;

 private:
  TextFramer(const ModelState& model, std::size_t length, bool truncates)
      : model_(&model), length_(length), truncates_(truncates) {}

  /// Without special tokens.
  Result<std::vector<Token>> encode(std::string_view prompt, std::string_view text,
                                    std::string_view name) const;
  Result<PackedText> frame(std::span<const Token> inner, std::string_view name) const;
  Status too_long(std::string_view name, std::string_view size) const;

  const ModelState* model_;
  std::size_t length_;
  bool truncates_;
  std::string prompt_;
  std::vector<Token> start_;  ///< BOS, if the model has it, and likewise EOS.
  std::vector<Token> end_;
  std::size_t separators_ = 1;  ///< Between the texts of a pair.
  bool has_second_type_ = false;
};

}  // namespace keel::engine
