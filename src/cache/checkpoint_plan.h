#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cache/page_store.h"

namespace keel::engine {

/// A sequence resumes at most this many tokens before the place where it leaves a recent answer.
inline constexpr std::int32_t kAnswerInterval = 64;

/// Whether a sequence takes a checkpoint of the kind kInterval at this position. The intervals are so long
/// that the states take no more memory than the keys and values between them. Window layers alone take none.
bool is_at_interval(const CacheSpec& spec, std::int32_t position);

/// Where one request takes its checkpoints.
class CheckpointPlan {
 public:
  /// `fork_points` are those of GenerationRequest.
  CheckpointPlan(std::span<const std::int32_t> fork_points, std::int32_t prompt_size);

  /// Asks for one more of the kind kTurn.
  void add_turn(std::int32_t position);
  /// In ascending order.
  std::span<const std::int32_t> turns() const { return turns_; }

  /// The checkpoint to take once the request has this many tokens, if any.
  std::optional<CheckpointKind> due_at(const CacheSpec& spec, std::int32_t position) const;

 private:
  std::vector<std::int32_t> turns_;
  std::int32_t before_answer_;
};

}  // namespace keel::engine
