#include "scheduler/speculation/ngram_drafter.h"

#include <algorithm>

namespace keel::engine {
namespace {

/// The shortest match of each level.
constexpr std::array<std::int64_t, kConfidenceLevels> kMatchLengths = {1, 2, 3, 4, 6, 9, 16, 32};
constexpr std::array<float, kConfidenceLevels> kMatchChances = {0.1F,  0.2F, 0.35F, 0.5F,
                                                                0.65F, 0.8F, 0.9F,  0.95F};
/// A longer match counts as this long.
constexpr std::int64_t kLongestMatch = 48;
/// A match of this length is taken for a copy.
constexpr std::int64_t kShortestCopy = 6;

struct SuffixMatch {
  std::int64_t end = 0;  ///< The position after it.
  std::int64_t length = 0;
};

/// Among equally long matches, it takes the nearest to the cursor, or the latest if there is no cursor.
SuffixMatch find_suffix(std::span<const Token> tokens, std::int64_t cursor) {
  const std::int64_t size = std::ssize(tokens);
  const auto distance = [&](std::int64_t end) { return std::abs(end - (cursor > 0 ? cursor : size)); };
  SuffixMatch best;
  for (std::int64_t end = size - 1; end > 0; --end) {
    if (tokens[end - 1] != tokens.back()) continue;
    const bool is_nearer = distance(end) < distance(best.end);
    if (best.length == kLongestMatch && !is_nearer) break;
    std::int64_t length = 1;
    while (length < std::min(end, kLongestMatch) && tokens[end - 1 - length] == tokens[size - 1 - length])
      ++length;
    if (length > best.length || (length == best.length && is_nearer)) best = {end, length};
  }
  return best;
}

}  // namespace

float NgramDrafter::expected_chance(std::size_t level) const { return kMatchChances[level]; }

Result<bool> NgramDrafter::extend(std::span<Draft* const> drafts) {
  for (Draft* draft : drafts) {
    const std::span<const Token> tokens = draft->request->task.tokens();
    std::int64_t& cursor = cursors_[draft->request->sequence];
    const SuffixMatch match = find_suffix(tokens, cursor);
    if (match.length >= kShortestCopy) cursor = match.end;
    while (match.length > 0 && !draft->is_full()) {
      // A copy may run into itself, as a repeated pattern does.
      const std::int64_t beyond = match.end + draft->size - std::ssize(tokens);
      const auto level =
          std::ranges::upper_bound(kMatchLengths, match.length + draft->size) - kMatchLengths.begin() - 1;
      draft->push(beyond < 0 ? tokens[match.end + draft->size] : draft->tokens[beyond],
                  static_cast<std::size_t>(level));
    }
  }
  return true;
}

}  // namespace keel::engine
