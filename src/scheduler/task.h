#pragma once

#include "scheduler/answer_text.h"
#include "scheduler/constraint.h"

namespace keel::engine {

/// Fails as `Generator::add` would in a context of this length. Any thread may call it.
Status check_request(const Model& model, const GenerationRequest& request, std::int32_t length);

/// A request in a generator: turns rows of logits into its tokens and its text.
class Task {
 public:
  /// `sorted` is needed for a grammar, and must outlive the task.
  static Result<Task> create(const Model& model, const GenerationRequest& request,
                             const SortedTokens* sorted);

  /// The prompt, and what has been generated.
  const std::vector<Token>& tokens() const { return tokens_; }
  std::int32_t generated() const { return generated_; }

  /// Draws the next token, or notes why it cannot. The choice outlasts a failed step, so that a seed always
  /// gives the same tokens.
  void choose(const Model& model, std::span<const float> logits) noexcept;
  bool has_chosen() const { return choice_.token >= 0 || !choice_.failure.ok(); }
  /// Appends the choice, if there is one and it is to be used. `length` is the context's.
  Generated advance(const Model& model, bool uses_choice, std::int32_t length) noexcept;

 private:
  Task(const GenerationRequest& request, Sampler sampler, const SortedTokens* sorted);
  Status draw(const Model& model, std::span<const float> logits);
  Status append(const Model& model, Generated& result);

  std::vector<Token> tokens_;
  Sampler sampler_;
  AnswerText text_;
  std::optional<Constraint> constraint_;
  const SortedTokens* sorted_;
  std::int32_t max_tokens_;
  std::int32_t logprobs_;
  std::int32_t generated_ = 0;
  Generated choice_;
};

}  // namespace keel::engine
