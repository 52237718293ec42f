#include "scheduler/speculation/grammar_drafter.h"

namespace keel::engine {
namespace {

/// The last token of a forced text is less sure, because the model's token often reaches beyond it.
constexpr std::size_t kLastForcedLevel = 0;
constexpr std::size_t kInnerForcedLevel = 1;
constexpr std::size_t kForcedBytesPerToken = 8;

}  // namespace

float GrammarDrafter::expected_chance(std::size_t level) const {
  return level == kLastForcedLevel ? 0.5F : 0.85F;
}

Result<bool> GrammarDrafter::extend(std::span<Draft* const> drafts) {
  for (Draft* draft : drafts) {
    Constraint* const constraint = draft->request->task.constraint();
    if (constraint == nullptr) continue;
    constraint->forced_text(kForcedBytesPerToken * static_cast<std::size_t>(draft->limit), forced_);
    for (std::string_view rest = forced_; !draft->is_full();) {
      const TokenIndex::Entry* const entry = constraint->tokens().longest_prefix_of(rest);
      if (entry == nullptr) break;
      rest.remove_prefix(entry->bytes.size());
      draft->push(entry->token, rest.empty() ? kLastForcedLevel : kInnerForcedLevel);
    }
  }
  return true;
}

}  // namespace keel::engine
