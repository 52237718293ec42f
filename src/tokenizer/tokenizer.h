#pragma once

#include <cstddef>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "keel/base/status.h"
#include "tokenizer/vocabulary.h"

namespace keel::text {

/// A text of up to this size is encoded whole even if it is too long, so that the caller can say how long.
inline constexpr std::size_t kAlwaysEncodedBytes = std::size_t{256} << 10;

struct EncodeOptions {
  bool add_bos = true;        ///< If the vocabulary asks for one.
  bool add_eos = true;        ///< If the vocabulary asks for one.
  bool parse_special = true;  ///< Whether text such as "<|im_end|>" becomes its control token.
  /// If above 0, a larger text than kAlwaysEncodedBytes fails as soon as it is sure to have more tokens.
  std::size_t context_length = 0;
};

/// A part of a prompt. Text from a user goes in a segment without `parse_special`.
struct Segment {
  std::string_view text;
  bool parse_special = false;
  bool is_literal = false;  ///< Not even a user-defined token may cover it.
};

/// Turns text into token ids and back. An immutable shared handle: any number of threads may use it.
class Tokenizer {
 public:
  /// Checks the vocabulary, and copies what it needs from it.
  static Result<Tokenizer> create(const Vocabulary& vocabulary);

  /// Takes any bytes, valid UTF-8 or not, in O(n log n) time.
  Result<std::vector<TokenId>> encode(std::string_view text, const EncodeOptions& options = {}) const;
  /// Encodes the segments as one text, in which a control token is recognised only if all of its
  /// bytes lie in segments that allow it. Without `options.parse_special`, none do.
  Result<std::vector<TokenId>> encode(std::span<const Segment> segments,
                                      const EncodeOptions& options = {}) const;

  /// The spellings of the user-defined tokens that occur in the text.
  std::set<std::string_view> user_defined_in(std::string_view text) const;

  /// The bytes that a token stands for. They may end inside a character: see Utf8Stream. Empty for
  /// an id outside the vocabulary, and for a control token unless `show_special`.
  std::string_view piece(TokenId id, bool show_special = false) const;
  /// The valid UTF-8 text of a whole sequence, without the space that SentencePiece put in front.
  std::string decode(std::span<const TokenId> ids, bool show_special = false) const;

  /// The number of tokens.
  std::size_t size() const;
  /// kNoToken if the vocabulary has none.
  TokenId bos() const;
  TokenId eos() const;
  bool adds_bos() const;
  bool adds_eos() const;

  /// The tokens that end generation, in ascending order.
  std::span<const TokenId> end_tokens() const;
  bool ends_generation(TokenId id) const;

 private:
  struct State;
  explicit Tokenizer(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace keel::text
