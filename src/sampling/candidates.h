#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace keel::engine {

/// The tokens that sampling may still choose. Every step is defined by exactly rounded arithmetic and
/// a total order, so that no result depends on the platform's libraries.
class Candidates {
 public:
  /// Starts again from the `count` best of the logits. There is no NaN among them, and at least one is
  /// finite. Allocates only for a larger vocabulary than before.
  void select(std::span<const float> logits, std::size_t count);
  /// Keeps the fewest best tokens that hold `top_p` of the probability, and of those, the ones with at
  /// least `min_p` of the best one's.
  void cut(double top_p, double min_p);
  /// The token at `position`, in [0, 1), of the cumulative distribution at a positive temperature.
  std::int32_t draw(double temperature, double position);

  std::int32_t best() const { return best_.token; }

 private:
  struct Candidate {
    float logit = 0;
    std::int32_t token = 0;
    double weight = 0;

    /// The better one first, and of two equals the lower id.
    bool operator<(const Candidate& other) const {
      return logit > other.logit || (logit == other.logit && token < other.token);
    }
  };

  /// Sets each weight to the probability relative to the best token's, and returns their sum.
  double weigh(double temperature);

  std::vector<Candidate> list_;
  Candidate best_;
};

}  // namespace keel::engine
