#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "keel/base/status.h"

namespace keel {

struct LogitBias {
  std::int32_t token = 0;
  float bias = 0;  ///< Added to the token's logit. Minus infinity bans the token.
};

/// The stages of sampling, in the order in which they apply. The defaults are llama.cpp's.
struct SamplerOptions {
  std::vector<LogitBias> logit_bias;

  std::int32_t repeat_last_n = 64;  ///< How many accepted tokens the penalties see; -1 for all.
  float repeat_penalty = 1;         ///< Divides a seen token's logit, or multiplies a negative one.
  float frequency_penalty = 0;      ///< Subtracted once for each time that a token was seen.
  float presence_penalty = 0;       ///< Subtracted once if a token was seen.

  std::int32_t top_k = 40;   ///< Keeps the k likeliest tokens; 0 or less keeps all.
  float top_p = 0.95F;       ///< Keeps the fewest tokens whose probabilities add up to this.
  float min_p = 0.05F;       ///< Keeps tokens with at least this share of the best one's probability.
  float temperature = 0.8F;  ///< Divides the logits that are left; 0 or less takes the likeliest.

  std::optional<std::uint64_t> seed;  ///< If absent, the sampler picks a random seed.

  /// Fails, naming the option, if a value makes no sense.
  Status validate() const noexcept;
};

/// Draws the tokens of one sequence. The same seed and logits give the same tokens on every platform. Only
/// one thread at a time may use a sampler.
class Sampler {
 public:
  static Result<Sampler> create(const SamplerOptions& options) noexcept;
  Sampler(Sampler&& other) noexcept;
  Sampler& operator=(Sampler&& other) noexcept;
  ~Sampler();

  /// Draws a token from one row of logits, which must all be finite. Only the first call allocates. The
  /// penalties do not count the token until you pass it to `accept`. `allowed` is an optional mask with one
  /// value for each logit, in which 0 bans that token.
  Result<std::int32_t> sample(std::span<const float> logits,
                              std::span<const std::uint8_t> allowed = {}) noexcept;

  /// Records tokens that have joined the sequence, from the prompt or from `sample`, for the penalties to
  /// count.
  Status accept(std::span<const std::int32_t> tokens) noexcept;
  Status accept(std::int32_t token) noexcept { return accept(std::span(&token, 1)); }

  /// From now on, the frequency and presence penalties count the tokens accepted after this call, all of them
  /// and no others, as OpenAI defines them. The repetition penalty keeps its window.
  Status start_answer() noexcept;

  /// Forgets the accepted tokens, and starts again from the seed.
  void reset() noexcept;

  /// Returns the seed in use, with which a run can be repeated.
  std::uint64_t seed() const noexcept;

 private:
  class Chain;
  explicit Sampler(std::unique_ptr<Chain> chain) noexcept;

  std::unique_ptr<Chain> chain_;
};

}  // namespace keel
