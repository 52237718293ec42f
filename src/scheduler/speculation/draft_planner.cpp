#include "scheduler/speculation/draft_planner.h"

#include <algorithm>
#include <cmath>

namespace keel::engine {
namespace {

/// A draft must promise this much more speed than a plain pass, because the estimates are noisy.
constexpr double kLeastGain = 0.04;

float next_gain(const DraftOffer& offer) {
  return offer.taken < offer.size ? offer.chances[offer.taken] / offer.expected : -1;
}

void take_nothing(std::span<DraftOffer> offers) {
  for (DraftOffer& offer : offers) std::tie(offer.taken, offer.expected) = std::pair(0, 1.0F);
}

/// Takes the token that speeds its answer up the most. Returns by what share, or a negative number if none is
/// left.
float take_best(std::span<DraftOffer> offers) {
  DraftOffer& best = *std::ranges::max_element(offers, {}, next_gain);
  const float gain = next_gain(best);
  if (gain >= 0) best.expected += best.chances[best.taken++];
  return gain;
}

}  // namespace

void take_whole_drafts(std::span<DraftOffer> offers, std::int32_t most_tokens) {
  take_nothing(offers);
  while (most_tokens-- > 0 && take_best(offers) >= 0) continue;
}

double plan_drafts(std::span<DraftOffer> offers, std::int32_t most_tokens, const PassCosts& costs,
                   double spent_seconds) {
  const std::int64_t answers = std::ssize(offers);
  const auto log_seconds = [&](std::int32_t drafted) {
    return std::log(costs.seconds(answers + drafted) + spent_seconds);
  };
  take_nothing(offers);
  double best = -log_seconds(0);
  std::int32_t best_count = 0;
  double log_tokens = 0;
  for (std::int32_t count = 1; count <= most_tokens; ++count) {
    const float gain = take_best(offers);
    if (gain < 0) break;
    log_tokens += std::log1p(gain) / static_cast<double>(answers);
    if (const double value = log_tokens - log_seconds(count) - kLeastGain; value > best)
      std::tie(best, best_count) = std::pair(value, count);
  }
  take_whole_drafts(offers, best_count);
  return best;
}

}  // namespace keel::engine
