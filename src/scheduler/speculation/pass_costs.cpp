#include "scheduler/speculation/pass_costs.h"

#include <algorithm>
#include <cmath>

namespace keel::engine {
namespace {

/// A measurement is forgotten after this many passes, so that a bad one cannot rule a size out for ever.
constexpr std::int64_t kRememberedPasses = 256;
/// How far one measurement moves the level, and the shape at its size.
constexpr double kLevelRate = 0.15;
constexpr double kShapeRate = 0.15;
/// A pass that something has interrupted counts as this much slower at most.
constexpr double kLargestSurprise = 1.5;
constexpr std::int64_t kFewestPromptTokens = 16;
/// Without a prompt to go by, a further token is taken to cost this share of the smallest pass.
constexpr double kAssumedTokenShare = 0.25;

}  // namespace

bool PassCosts::knows(std::int64_t tokens) const {
  if (tokens >= std::ssize(entries_)) return false;
  const std::int64_t seen = entries_[static_cast<std::size_t>(tokens)].seen;
  return seen > 0 && passes_ - seen < kRememberedPasses;
}

void PassCosts::record(std::int64_t tokens, double seconds) {
  if (tokens >= std::ssize(entries_) || seconds <= 0) return;
  Entry& entry = entries_[static_cast<std::size_t>(tokens)];
  if (knows(tokens)) {
    const double surprise = std::min(seconds / (level_ * entry.shape), kLargestSurprise);
    level_ *= std::pow(surprise, kLevelRate);
    entry.shape *= std::pow(surprise, kShapeRate);
  } else {
    entry.shape = seconds / level_;
  }
  entry.seen = ++passes_;
  interpolate();
}

void PassCosts::record_prompt(std::int64_t tokens, double seconds) {
  if (tokens >= kFewestPromptTokens) prompt_token_seconds_ = seconds / static_cast<double>(tokens);
}

void PassCosts::interpolate() {
  const std::int64_t count = std::ssize(entries_);
  // More tokens never take less time, so a slower small pass was disturbed.
  double least = HUGE_VAL;
  std::int64_t smallest = 0;
  for (std::int64_t tokens = count - 1; tokens > 0; --tokens) {
    if (!knows(tokens)) continue;
    seconds_[tokens] = least = std::min(least, level_ * entries_[tokens].shape);
    smallest = tokens;
  }
  const double assumed = kAssumedTokenShare * seconds_[smallest] / static_cast<double>(smallest);
  const double token_seconds =
      prompt_token_seconds_ > 0 ? std::min(prompt_token_seconds_, 2 * assumed) : assumed;
  std::fill_n(seconds_.begin(), smallest, seconds_[smallest]);
  for (std::int64_t tokens = smallest + 1, next = smallest; tokens < count; ++tokens) {
    if (knows(tokens)) continue;
    while (next < count && (next < tokens || !knows(next))) ++next;
    const double before = seconds_[tokens - 1];
    seconds_[tokens] =
        before +
        (next < count ? (seconds_[next] - before) / static_cast<double>(next - tokens + 1) : token_seconds);
  }
}

}  // namespace keel::engine
