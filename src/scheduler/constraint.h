#pragma once

#include <optional>
#include <span>
#include <vector>

#include "grammar/matcher.h"
#include "keel/engine/model.h"

namespace keel::engine {

/// A model's tokens in the order of their bytes, so that those with a common start are tried together.
struct SortedTokens {
  struct Entry {
    std::string_view bytes;
    Token token;
    std::uint32_t shared;  ///< Bytes in common with the entry before.
  };

  explicit SortedTokens(const Model& model);

  std::vector<Entry> entries;
  std::vector<Token> controls;  ///< But for the end tokens.
  std::size_t longest = 0;
};

/// Keeps one answer within its grammar.
class Constraint {
 public:
  explicit Constraint(Grammar grammar);

  /// For each token, whether it may come next. Valid until the next call.
  Result<std::span<const std::uint8_t>> allowed(const Model& model, const SortedTokens& tokens);
  /// Takes an allowed token.
  Status accept(const Model& model, Token token);
  /// Whether the answer is at a place in free text, where it may be cut.
  bool is_free() const { return grammar::Rules::of(grammar_).has_free_text && matcher_.is_whole(state_); }
  /// Whether the answer is whole, and nothing can follow.
  bool is_over() const { return state_ != grammar::Matcher::kDead && !matcher_.can_go_on(state_); }

 private:
  void try_tokens(const SortedTokens& tokens);
  Status check_effort() const;

  Grammar grammar_;
  grammar::Matcher matcher_;
  grammar::Matcher::State state_;
  std::vector<std::uint8_t> allowed_;
  bool knows_allowed_ = false;  ///< Inside a string, most tokens leave the state as it was.
};

}  // namespace keel::engine
