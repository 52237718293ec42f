#pragma once

#include <cstdint>
#include <vector>

namespace keel::engine {

/// Learns how long a pass takes for each number of tokens. Sizes that it has not seen lately are
/// interpolated.
///
/// The times drift together, as the contexts grow and as the machine's load changes. So it keeps a common
/// level and a shape, and each measurement corrects both.
class PassCosts {
 public:
  explicit PassCosts(std::int64_t most_tokens)
      : entries_(static_cast<std::size_t>(most_tokens) + 1), seconds_(entries_.size()) {}

  /// A pass of answers and their drafts.
  void record(std::int64_t tokens, double seconds);
  /// A pass that read a prompt. It shows what a token costs once arithmetic is the limit.
  void record_prompt(std::int64_t tokens, double seconds);

  /// Whether it has lately seen a pass of this size, to compare larger ones with.
  bool knows(std::int64_t tokens) const;
  /// It must know some size.
  double seconds(std::int64_t tokens) const { return seconds_[static_cast<std::size_t>(tokens)]; }

 private:
  struct Entry {
    double shape = 0;
    std::int64_t seen = 0;  ///< The number of the pass that last measured it, or 0.
  };
  void interpolate();

  std::vector<Entry> entries_;  ///< By the number of tokens.
  std::vector<double> seconds_;
  double level_ = 1;
  double prompt_token_seconds_ = 0;
  std::int64_t passes_ = 0;
};

}  // namespace keel::engine
