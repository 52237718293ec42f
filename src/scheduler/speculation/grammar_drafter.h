#pragma once

#include <string>

#include "scheduler/speculation/drafter.h"

namespace keel::engine {

/// Guesses the text that a request's grammar forces, such as the rest of a property's name. The model may
/// still spell that text with other tokens, so it is verified like any draft.
class GrammarDrafter final : public Drafter {
 public:
  float expected_chance(std::size_t level) const override;
  Result<bool> extend(std::span<Draft* const> drafts) override;

 private:
  std::string forced_;
};

}  // namespace keel::engine
