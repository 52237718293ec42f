#pragma once

#include <chrono>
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
  /// 1,024 bytes each. They concern neither reasoning nor calls, nor text that a grammar constrains.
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
  /// At most 64 positions at which later prompts are likely to differ from this one; `prepare_chat` sets
  /// those of a chat. A model with window or recurrent layers takes checkpoints there, so that such prompts
  /// can reuse the tokens before.
  std::vector<std::int32_t> fork_points;
  /// After this many tokens of reasoning, the reasoning is closed for the model. If negative, there is no
  /// limit. It applies only to a request from `prepare_chat`.
  std::int32_t reasoning_budget = -1;
  /// Whether the first output has `prompt_logprobs`. Such a request reuses no cached prompt.
  bool scores_prompt = false;
  /// A scale for each of the model's adapters, of which at most 8 may differ from 0. If it is empty, each has
  /// the scale that it was opened with. Requests with different scales run together, but share no cached
  /// prompt.
  std::vector<float> adapter_scales;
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

/// A token with its own log probability, and the likeliest tokens in its place.
struct ScoredToken {
  Logprob chosen;
  std::vector<Logprob> alternatives;  ///< The best first.
};

/// The next part of a tool call.
struct CallDelta {
  std::int32_t index = 0;  ///< Of the call among those of the answer.
  std::string id;          ///< Only the first part of a call has the id and the name.
  std::string name;
  std::string arguments;     ///< The parts join to a JSON object.
  bool is_complete = false;  ///< It is set in the last part, which a call that is cut off lacks.
};

/// The output that one step has produced for one request.
struct Generated {
  std::uint64_t request = 0;
  Token token = -1;  ///< The new token, or -1 if the request has ended without one.
  /// The new text, which is valid UTF-8. Bytes that may be the start of a character or of a stop text are
  /// held back until a later step, so the text can lag behind the tokens.
  std::string text;
  /// The new reasoning, of a request from `prepare_chat`. In any other request, only the channels of gpt-oss
  /// are told apart.
  std::string reasoning;
  Finish finish = Finish::kNotYet;
  std::int32_t token_count = 0;  ///< The number of tokens generated so far.
  std::int32_t reused = 0;       ///< The number of prompt tokens that were already in the KV cache.
  float logprob = 0;
  std::vector<Logprob> alternatives;  ///< The likeliest tokens at this position, the best first.
  Status failure;                     ///< The cause, if `finish` is kFailed. The other requests continue.
  double seconds = 0;                 ///< The time since the request was added.
  std::vector<CallDelta> calls;
  /// The tokens that have turned out to be in `text`, by their positions in the answer.
  std::vector<std::int32_t> text_tokens;
  std::int32_t reasoning_count = 0;          ///< The number of tokens of reasoning so far.
  std::string stop_text;                     ///< The one that has appeared, with kStopText.
  std::vector<ScoredToken> prompt_logprobs;  ///< For each token of the prompt but the first.
  std::int32_t drafted_count = 0;            ///< The number of draft tokens that have been verified so far.
  std::int32_t accepted_count = 0;           ///< How many of those the model has chosen too.
};

/// A generator after its last step.
struct GeneratorStatistics {
  std::int32_t length = 0;  ///< The most tokens in one request. It can shrink when a device is lost.
  std::uint64_t cache_capacity_bytes = 0;
  std::uint64_t cache_used_bytes = 0;  ///< By running requests and by cached prompts.
  std::uint64_t prompt_tokens = 0;     ///< Of the requests that have had their first output.
  std::uint64_t reused_tokens = 0;     ///< Those of them that came from the cache.
  std::uint64_t generated_tokens = 0;
  std::uint64_t computed_tokens = 0;  ///< All that have gone through the model, except rejected drafts.
  std::uint64_t preemptions = 0;
  std::uint64_t drafted_tokens = 0;   ///< Guesses that the model has verified.
  std::uint64_t accepted_tokens = 0;  ///< Those of them that it has chosen too.
};

/// The outputs of the requests that were submitted together. In each output, `request` is the request's
/// position among them. Dropping a stream cancels its requests. A stream keeps its generator alive, and only
/// one thread at a time may use it.
class Stream {
 public:
  Stream(Stream&& other) noexcept;
  Stream& operator=(Stream&& other) noexcept;
  ~Stream();

  /// Returns the outputs that have come. If there are none, it first steps the generator once, or waits up to
  /// a tenth of a second for another thread that is doing so. The result may still be empty. A failed step
  /// leaves the stream usable.
  Result<std::vector<Generated>> next(const ProgressCallback& progress = {}) noexcept;
  /// The same for a generator that another thread steps. It waits until the timeout or the end of all the
  /// requests, or with `wakes_for_each` only until there is an output.
  Result<std::vector<Generated>> wait(std::chrono::milliseconds timeout, bool wakes_for_each = true) noexcept;
  /// Whether every request has ended, and all outputs have been returned.
  bool is_over() const noexcept;
  /// Returns the number of its requests that have not ended. Any thread may call this.
  std::size_t pending() const noexcept;

 private:
  friend class Generator;
  class Engine;
  struct Mailbox;
  Stream(std::shared_ptr<Engine> engine, std::unique_ptr<Mailbox> mailbox) noexcept;

  std::shared_ptr<Engine> engine_;
  std::unique_ptr<Mailbox> mailbox_;
};

/// Generates text for any number of prompts with continuous batching: requests join and leave the running
/// batch between steps. Up to `sequences` requests run at once, from one pool of cache pages. When the pool
/// runs out, the youngest requests pause, and later go on with the same text. A request reuses the longest
/// prefix of its prompt that a request with its `cache_salt` has left in the cache. docs/cache.md has the
/// details.
///
/// Any number of threads may use a generator, and only `step` waits for another thread's step. There are two
/// ways to get outputs: `step` returns those of the requests from `add`, and a Stream those from `submit`.
class Generator {
 public:
  /// Creates a generator with a context of its own. The arguments are those of `Context::create`.
  static Result<Generator> create(const Model& model, const ContextOptions& options = {},
                                  const ProgressCallback& progress = {}) noexcept;
  Generator(Generator&& other) noexcept;
  Generator& operator=(Generator&& other) noexcept;
  ~Generator();

  /// A step can change the `length` in these. While another thread may be stepping, use `statistics`.
  const ContextOptions& options() const noexcept;
  GeneratorStatistics statistics() const noexcept;

  /// Validates and queues the request, and returns the number that identifies it. Numbers start at 1. Does
  /// not wait.
  Result<std::uint64_t> add(const GenerationRequest& request) noexcept;
  /// Validates and queues one client's requests, such as several answers to one prompt. It takes all or none.
  /// Together they get no larger a share of the sequences than any other client that is waiting.
  Result<Stream> submit(std::span<const GenerationRequest> requests) noexcept;
  /// Ends a request from `add` at once, with no further result. If this thread's last step has a result for
  /// it, that result's `request` becomes 0. Cancelling a request that has already ended is not an error.
  void cancel(std::uint64_t request) noexcept;
  /// Ends every request. Streams then fail with `why`.
  void cancel_all(const Status& why) noexcept;
  /// Returns the number of requests that have not ended.
  std::size_t pending() const noexcept;

  /// Generates a token for each request that is decoding, and prefills the next part of the other requests'
  /// prompts. Waits. The results, which may be empty, are valid until any thread calls `step` again. A
  /// request has at most one result. If speculation has found more tokens, the next calls return them without
  /// waiting.
  ///
  /// If the step fails or `progress` cancels it, every request is as it was, and can be continued or
  /// cancelled. With no requests, a step only checks that the devices still answer, and recovers if they do
  /// not.
  Result<std::span<const Generated>> step(const ProgressCallback& progress = {}) noexcept;

 private:
  explicit Generator(std::shared_ptr<Stream::Engine> engine) noexcept;

  std::shared_ptr<Stream::Engine> engine_;
};

}  // namespace keel
