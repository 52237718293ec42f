#pragma once

#include <algorithm>
#include <cstdint>

namespace keel::engine {

/// Divides time between prompts and running answers. Prompts are computed in *slices* of a bounded time.
/// Beside answers, a slice runs only once the answers have earned it with steps of their own. Adding a few
/// tokens of a prompt to every step would cost both more, because a pass is efficient only with many tokens.
class PrefillPacer {
 public:
  static constexpr double kSliceSeconds = 0.2;
  /// The time that one prompt gets for each second of one answer.
  static constexpr double kPromptShare = 2.0 / 3;

  /// Even on a slow device, a slice has `least_beside_answers` or `least_alone` tokens, and never over
  /// `most`.
  PrefillPacer(std::int64_t least_beside_answers, std::int64_t least_alone, std::int64_t most)
      : least_beside_answers_(least_beside_answers), least_alone_(least_alone), most_(most) {}

  std::int64_t slice_tokens(std::int64_t answers) const {
    const double in_time = token_seconds_ > 0 ? std::min(kSliceSeconds / token_seconds_, 1e9) : 0;
    return std::min(
        std::max(static_cast<std::int64_t>(in_time), answers > 0 ? least_beside_answers_ : least_alone_),
        most_);
  }
  bool allows_tokens(std::int64_t answers, std::int64_t tokens) const {
    return allows_seconds(answers, static_cast<double>(tokens) * token_seconds_);
  }
  bool allows_seconds(std::int64_t answers, double seconds) const {
    return answers == 0 || credit_ >= std::min(seconds, most_credit());
  }

  /// Records a step in which only answers ran, while so many prompts waited.
  void answered(double seconds, std::int64_t answers, std::int64_t prompts) {
    const double weight = std::max(static_cast<double>(prompts) / static_cast<double>(answers), 1.0);
    credit_ = std::min(credit_ + seconds * kPromptShare * weight, most_credit());
  }
  /// Records a slice. `tokens` is 0 if they came from the disk.
  void prefilled(double seconds, std::int64_t answers, std::int64_t tokens) {
    credit_ = answers > 0 ? std::max(credit_ - seconds, -most_credit()) : 0;
    // A pass of very few tokens says little about the time of each.
    if (tokens >= std::min(least_beside_answers_, most_))
      token_seconds_ = seconds / static_cast<double>(tokens);
  }

 private:
  double most_credit() const {
    return std::max(kSliceSeconds, static_cast<double>(least_beside_answers_) * token_seconds_);
  }

  std::int64_t least_beside_answers_;
  std::int64_t least_alone_;
  std::int64_t most_;
  double token_seconds_ = 0;
  double credit_ = 0;
};

}  // namespace keel::engine
