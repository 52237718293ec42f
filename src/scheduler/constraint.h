#pragma once

#include <array>
#include <span>
#include <vector>

#include "grammar/matcher.h"
#include "grammar/unique_items.h"
#include "scheduler/token_index.h"

namespace keel::engine {

/// The tokens of a grammar's markers, in ascending order.
Result<std::vector<Token>> marker_tokens(const Model& model, const grammar::Rules& rules);

/// Keeps one answer within its grammar. Only one thread at a time may use it.
class Constraint {
 public:
  /// The index must outlive it. Fails if the grammar's prefill does not follow the grammar.
  static Result<std::unique_ptr<Constraint>> create(const Model& model, const TokenIndex& tokens,
                                                    const Grammar& grammar);
  Constraint(Model model, const TokenIndex& tokens, Grammar grammar, std::vector<Token> markers);

  /// Whether `allowed` would return at once.
  bool knows_allowed() { return find_mask() != nullptr; }
  /// For each token, whether it may come next. Valid until the next call.
  Result<std::span<const std::uint8_t>> allowed();
  /// Whether an allowed token would repeat an item that must be unique.
  bool repeats_item(Token token);
  /// Takes an allowed token.
  Status accept(Token token);

  const TokenIndex& tokens() const { return tokens_; }
  /// Sets `text` to at most so many of the bytes that must come next. It guesses that no white space comes
  /// before a colon or a comma. It may be called while another thread is in `allowed`.
  void forced_text(std::size_t most_bytes, std::string& text);

  /// See grammar::kDetourByte.
  bool has_detour() { return matcher_.next(state_, grammar::kDetourByte) != grammar::Matcher::kDead; }
  Status take_detour() { return advance({&grammar::kDetourByte, 1}); }
  /// Whether the answer is whole, and nothing can follow.
  bool is_over() const { return state_ != grammar::Matcher::kDead && !matcher_.can_go_on(state_); }

 private:
  struct Mask {
    grammar::Matcher::State state = grammar::Matcher::kDead;
    std::size_t generation = 0;
    std::size_t run = 0;  ///< `run_` when it was made, if its state was inside that run.
    std::vector<std::uint8_t> allowed;
  };

  Mask* find_mask();
  void try_tokens(std::span<const TokenIndex::Entry> entries, std::span<std::uint8_t> allowed);
  /// What the grammar sees of the token here.
  std::string bytes_of(Token token);
  Status advance(std::string_view bytes, bool is_plain = false);

  Model model_;
  const TokenIndex& tokens_;
  Grammar grammar_;
  std::vector<Token> markers_;
  grammar::Matcher matcher_;
  grammar::Matcher::State state_;
  /// A second matcher in the same state. Looking ahead in it cannot use up the first one's limit of work.
  grammar::Matcher scout_;
  grammar::Matcher::State scout_state_;
  grammar::UniqueItems unique_;
  /// Numbers the runs of plain tokens that stay clear of the bounds of their strings. Within a run, the
  /// states differ only in their counts of characters, which matter only to long tokens.
  std::size_t run_ = 1;
  bool is_in_run_ = false;
  std::array<Mask, 4> masks_;  ///< The latest first. Free text and strings keep to a few states.
};

}  // namespace keel::engine
