#pragma once

#include <chrono>
#include <future>

#include "scheduler/answer_text.h"
#include "scheduler/constraint.h"

namespace keel::engine {

/// Fails as `Generator::add` would in a context of this length. Any thread may call it.
Status check_request(const Model& model, const GenerationRequest& request, std::int32_t length);
bool is_constrained(const GenerationRequest& request);

/// A request in a generator: turns rows of logits into its tokens and its text.
class Task {
 public:
  /// `index` is needed if the request is constrained, and must outlive the task.
  static Result<Task> create(const Model& model, const GenerationRequest& request, const TokenIndex* index);

  /// The prompt, and what has been generated.
  const std::vector<Token>& tokens() const { return tokens_; }
  std::int32_t generated() const { return generated_; }
  /// The first position whose logits it needs.
  std::int32_t first_needed() const {
    return static_cast<std::int32_t>(scores_prompt_ && generated_ == 0 ? prompt_logprobs_.size()
                                                                       : tokens_.size() - 1);
  }

  /// How many more tokens it may generate. It is negative if there is no limit.
  std::int32_t tokens_left() const { return max_tokens_ < 0 ? -1 : max_tokens_ - generated_; }
  /// Null unless a grammar constrains it.
  Constraint* constraint() const { return constraint_.get(); }

  /// Starts to find the tokens that the grammar allows next, on another thread, while the model runs.
  void start_mask() noexcept;
  /// Takes the logits that follow the token at a position. After the last, it draws the next token or notes
  /// why it cannot. The choice outlasts a failed step, so that a seed always gives the same tokens. If the
  /// mask is late, it keeps the logits for `retry`, so that other requests need not wait.
  void take_logits(const Model& model, std::int32_t position, std::span<const float> logits) noexcept;
  bool waits_for_mask() const { return !held_logits_.empty(); }
  void retry(const Model& model, std::chrono::milliseconds timeout) noexcept;

  bool has_chosen() const {
    return choice_.token >= 0 || !choice_.failure.ok() || choice_.finish != Finish::kNotYet;
  }
  /// Appends the choice, if there is one and it is to be used. `length` is the context's.
  Generated advance(const Model& model, bool uses_choice, std::int32_t length) noexcept;

 private:
  Task(const GenerationRequest& request, Sampler sampler, AnswerText text);
  bool has_mask(std::chrono::milliseconds timeout);
  Status draw(const Model& model, std::span<const float> logits);
  Status draw_constrained(std::span<const float> logits);
  Status append(const Model& model, Generated& result);

  std::vector<Token> tokens_;
  Sampler sampler_;
  AnswerText text_;
  std::int32_t max_tokens_;
  std::int32_t logprobs_;
  std::int32_t generated_ = 0;
  Generated choice_;

  std::unique_ptr<Constraint> constraint_;
  std::future<Status> mask_;  ///< While it is valid, another thread may be using the constraint.
  std::vector<float> held_logits_;

  std::int32_t reasoning_budget_;  ///< What is left of it.
  std::vector<Token> reasoning_end_;
  std::vector<Token> content_start_;
  std::vector<Token> forced_;  ///< The tokens that must come next, in reverse.
  bool scores_prompt_;
  std::vector<ScoredToken> prompt_logprobs_;
};

}  // namespace keel::engine
