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
  std::int32_t max_tokens = -1;  ///< If negative, there is no limit.
  /// Stop texts: the output ends just before the first one to appear. There may be at most 64, of at most
  /// 1,024 bytes each. A stop text never ends the output inside a part that the grammar requires.
  std::vector<std::string> stop;
  bool show_special = false;  ///< Whether control tokens appear in the text.
  /// If set, this grammar constrains the output. Output that finishes with kEndToken matches the grammar.
  std::optional<Grammar> grammar;
  /// A value from 0 to 100 asks for each token's `logprob`, and for that many `alternatives`.
  std::int32_t logprobs = -1;
  bool penalizes_prompt = true;  ///< Whether the repetition penalties count the prompt's tokens.
  /// Whether the frequency and presence penalties count the whole answer and nothing else, as OpenAI's do.
  /// Otherwise they see the same window as the repetition penalty, as llama.cpp's do.
  bool openai_penalties = false;
  /// Requests share cached prompts only if this is the same. Give each tenant its own: whether a prompt was
  /// cached shows in `reused` and in the time that it takes, which would let one tenant guess another's text.
  std::string cache_salt;
  bool shares_cache = true;  ///< If false, it reuses no cached prompt, and no other request reuses its own.
};

/// Why a request has ended. Later versions may add values, but never change existing ones.
enum class Finish : std::uint8_t {
  kNotYet = 0,
  kEndToken = 1,  ///< The model chose an end token, or the grammar allows no more text.
  kStopText = 2,
  kMaxTokens = 3,
  kContextFull = 4,
  kFailed = 5,
};

/// The natural logarithm of a token's probability, from the raw logits: before any bias, penalty or grammar.
struct Logprob {
  Token token = 0;
  float value = 0;
};

/// The output that one step has produced for one request.
struct Generated {
  std::uint64_t request = 0;
  Token token = -1;  ///< The new token, or -1 if the request has ended without one.
  /// The new text, which is valid UTF-8. Bytes that may be the start of a character or of a stop text are
  /// held back until a later step, so the text can lag behind the tokens.
  std::string text;
  /// The new reasoning. It takes the place of `text` while a model that has channels (gpt-oss) writes outside
  /// its final channel.
  std::string reasoning;
  Finish finish = Finish::kNotYet;
  std::int32_t token_count = 0;  ///< The number of tokens generated so far.
  std::int32_t reused = 0;       ///< The number of prompt tokens that were already in the KV cache.
  float logprob = 0;
  std::vector<Logprob> alternatives;  ///< The likeliest tokens at this position, the best first.
  Status failure;                     ///< The cause, if `finish` is kFailed. The other requests continue.
};

/// Generates text for any number of prompts with continuous batching: requests join and leave the running
/// batch between steps. Each request takes one of the context's sequences, or waits for one. It reuses the
/// longest prefix of its prompt that a request with its `cache_salt` has left in the KV cache. While some
/// requests are decoding, prefill gets a quarter of a micro-batch in each step. Only one thread at a time may
/// use a generator.
class Generator {
 public:
  /// Creates a generator with a context of its own. The arguments are those of `Context::create`.
  static Result<Generator> create(const Model& model, const ContextOptions& options = {},
                                  const ProgressCallback& progress = {}) noexcept;
  Generator(Generator&& other) noexcept;
  Generator& operator=(Generator&& other) noexcept;
  ~Generator();

  const ContextOptions& options() const noexcept;

  /// Validates and queues the request, and returns the number that identifies it. Numbers start at 1. Does
  /// not wait.
  Result<std::uint64_t> add(const GenerationRequest& request) noexcept;
  /// Ends a request at once, with no further result. If the last step's results include one for this request,
  /// its `request` field becomes 0. Cancelling a request that has already ended is not an error.
  void cancel(std::uint64_t request) noexcept;
  /// Returns the number of requests that have not ended.
  std::size_t pending() const noexcept;

  /// Generates a token for each request that is decoding, and prefills the next part of the other requests'
  /// prompts. Waits. The results, which may be empty, are valid until the next step.
  ///
  /// If the step fails or `progress` cancels it, every request is as it was, and can be continued or
  /// cancelled. With no requests, a step only checks that the devices still answer, and recovers if they do
  /// not.
  Result<std::span<const Generated>> step(const ProgressCallback& progress = {}) noexcept;

 private:
  class Scheduler;
  explicit Generator(std::unique_ptr<Scheduler> scheduler) noexcept;

  std::unique_ptr<Scheduler> scheduler_;
};

}  // namespace keel
