#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "keel/engine/context.h"
#include "keel/engine/grammar.h"

namespace keel {

struct GenerationRequest {
  std::vector<Token> prompt;
  SamplerOptions sampling;
  std::int32_t max_tokens = -1;  ///< Negative: no limit.
  /// The text ends before the first of these. At most 64, of at most 1,024 bytes each. They never cut into
  /// what a grammar demands.
  std::vector<std::string> stop;
  bool show_special = false;       ///< Whether control tokens appear in the text.
  std::optional<Grammar> grammar;  ///< A text that ends with kEndToken matches it.
  /// From 0 to 100, asks for each token's `logprob` and for this many `alternatives`.
  std::int32_t logprobs = -1;
  bool penalizes_prompt = true;  ///< Whether the penalties see the prompt's tokens.
};

/// Why a request has ended. Values are append-only.
enum class Finish : std::uint8_t {
  kNotYet = 0,
  kEndToken = 1,  ///< Or the grammar allows no more.
  kStopText = 2,
  kMaxTokens = 3,
  kContextFull = 4,
  kFailed = 5,
};

/// The natural logarithm of a token's probability, as the model gives it: before any bias, penalty or
/// grammar.
struct Logprob {
  Token token = 0;
  float value = 0;
};

/// What one step has added to one request.
struct Generated {
  std::uint64_t request = 0;
  Token token = -1;  ///< -1 if the request has ended without one.
  /// Valid UTF-8. It lags behind the tokens while it may be the start of a character or of a stop text.
  std::string text;
  /// In place of text, while a model that has channels (gpt-oss) writes outside the final one.
  std::string reasoning;
  Finish finish = Finish::kNotYet;
  std::int32_t token_count = 0;  ///< Generated so far.
  std::int32_t reused = 0;       ///< Tokens of the prompt that the KV cache had already.
  float logprob = 0;
  std::vector<Logprob> alternatives;  ///< The likeliest tokens in this place, the best first.
  Status failure;                     ///< With kFailed. The other requests go on.
};

/// Continues any number of prompts in one running batch, which requests join and leave between steps. Each
/// takes one of the context's sequences, or waits for one, and reuses the longest start of its prompt that
/// any sequence has. While others generate, prompts get a quarter of a pass in each step. For one thread at a
/// time.
class Generator {
 public:
  /// As `Context::create`.
  static Result<Generator> create(const Model& model, const ContextOptions& options = {},
                                  const ProgressCallback& progress = {}) noexcept;
  Generator(Generator&& other) noexcept;
  Generator& operator=(Generator&& other) noexcept;
  ~Generator();

  const ContextOptions& options() const noexcept;

  /// Checks the request, and returns its number, from 1 on. Does not wait.
  Result<std::uint64_t> add(const GenerationRequest& request) noexcept;
  /// Ends a request at once, without another result: if the last step has one, its `request` becomes 0. One
  /// that has ended already is no error.
  void cancel(std::uint64_t request) noexcept;
  /// The requests that have not ended.
  std::size_t pending() const noexcept;

  /// Gives each running request a token, and reads on in the prompts of the others. Waits. The results, of
  /// which there may be none, are valid until the next step. After a failure, or after `progress` has
  /// cancelled it, the requests are where they were, and can be continued or cancelled. Without requests,
  /// it checks that the devices are still there, and recovers if they are not.
  Result<std::span<const Generated>> step(const ProgressCallback& progress = {}) noexcept;

 private:
  class Scheduler;
  explicit Generator(std::unique_ptr<Scheduler> scheduler) noexcept;

  std::unique_ptr<Scheduler> scheduler_;
};

}  // namespace keel
