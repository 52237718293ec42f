#pragma once

#include <array>
#include <span>

#include "keel/engine/speculation.h"
#include "scheduler/request.h"

namespace keel::engine {

/// A drafter rates each guess with one of this many levels of confidence.
inline constexpr std::size_t kConfidenceLevels = 8;

/// Guesses of the tokens that follow a request's.
struct Draft {
  const Request* request = nullptr;
  std::int32_t limit = 0;  ///< The most tokens that it may have.
  std::int32_t size = 0;
  std::array<Token, SpeculationOptions::kMostTokens> tokens{};
  std::array<std::uint8_t, SpeculationOptions::kMostTokens> levels{};

  bool is_full() const { return size >= limit; }
  void push(Token token, std::size_t level) {
    tokens[size] = token;
    levels[size++] = static_cast<std::uint8_t>(level);
  }
};

/// Guesses the next tokens of answers. A wrong guess costs only time, so nothing that a drafter does can
/// change a text. It keeps what it knows of a request under the number of the request's sequence.
class Drafter {
 public:
  virtual ~Drafter() = default;

  /// Whether it runs a model. Such a drafter adds one token to each draft in a call, and is called for as
  /// long as that pays. Any other is called once in a step.
  virtual bool is_costly() const { return false; }
  /// The chance that a guess of this level is right if those before it are, until that has been measured.
  virtual float expected_chance(std::size_t level) const = 0;

  /// Adds tokens to drafts that are not full. Returns whether the call took its usual time, which it does not
  /// if it had to read much of a prompt.
  virtual Result<bool> extend(std::span<Draft* const> drafts) = 0;
  /// The drafts of this step are complete.
  virtual void finish() {}

  /// Takes the model's hidden state at a position of a request, if the model gives those.
  virtual Status observe(const Request& /*request*/, std::int32_t /*position*/,
                         std::span<const float> /*hidden*/) {
    return {};
  }
  /// The request has left its sequence.
  virtual void release(const Request& /*request*/) {}
};

}  // namespace keel::engine
