#pragma once

#include <array>
#include <span>

#include "keel/engine/speculation.h"
#include "scheduler/speculation/pass_costs.h"

namespace keel::engine {

/// The draft of one answer, as the planner sees it.
struct DraftOffer {
  std::int32_t size = 0;
  /// The chance that each token is accepted, which needs all those before it to be.
  std::array<float, SpeculationOptions::kMostTokens> chances{};
  std::int32_t taken = 0;  ///< How many of them to verify.
  float expected = 1;      ///< The tokens that the answer then gains on average.

  /// Adds a token that is right with this chance if those before it are.
  void push(float chance) {
    chances[size] = chance * (size > 0 ? chances[size - 1] : 1);
    ++size;
  }
};

/// Sets `taken` in the offers of all answers of a step, to at most `most_tokens` in all. `spent_seconds` is
/// what drafting has added to the step.
///
/// It maximizes the mean logarithm of the answers' speeds, which it returns. The sum of the speeds would let
/// one answer with long drafts slow all the others down.
double plan_drafts(std::span<DraftOffer> offers, std::int32_t most_tokens, const PassCosts& costs,
                   double spent_seconds);

/// Takes the offers whole, as far as `most_tokens` allows.
void take_whole_drafts(std::span<DraftOffer> offers, std::int32_t most_tokens);

}  // namespace keel::engine
