#include "cache/checkpoint_plan.h"

#include <bit>

namespace keel::engine {
namespace {

constexpr std::uint64_t kMostPagesPerInterval = 32;
/// A template's text before an answer, such as an opening tag for reasoning, is often gone from the next
/// prompt. It is shorter than this.
constexpr std::int32_t kLongestAnswerPrefix = 32;

}  // namespace

bool is_at_interval(const CacheSpec& spec, std::int32_t position) {
  if (position % kPageSlots != 0 || !spec.has(CacheKind::kRecurrent)) return false;
  const std::uint64_t pages = ceil_div(spec.unit_bytes[CacheKind::kRecurrent],
                                       std::max<std::uint64_t>(spec.unit_bytes[CacheKind::kFull], 1));
  return position / kPageSlots % std::bit_ceil(std::min(pages, kMostPagesPerInterval)) == 0;
}

CheckpointPlan::CheckpointPlan(std::span<const std::int32_t> fork_points, std::int32_t prompt_size)
    : before_answer_(prompt_size - kLongestAnswerPrefix) {
  // The prompt's last token must be computed again in any case, for its logits.
  for (const std::int32_t position : fork_points) add_turn(std::min(position, prompt_size - 1));
  if (!turns_.empty() && turns_.back() > before_answer_) before_answer_ = turns_.back();
  add_turn(before_answer_);
}

void CheckpointPlan::add_turn(std::int32_t position) {
  const auto place = std::ranges::lower_bound(turns_, position);
  if (position > 0 && (place == turns_.end() || *place != position)) turns_.insert(place, position);
}

std::optional<CheckpointKind> CheckpointPlan::due_at(const CacheSpec& spec, std::int32_t position) const {
  if (std::ranges::binary_search(turns_, position)) return CheckpointKind::kTurn;
  if (is_at_interval(spec, position)) return CheckpointKind::kInterval;
  const bool is_due =
      position > before_answer_ && (position - std::max(before_answer_, 0)) % kAnswerInterval == 0;
  return is_due ? std::optional(CheckpointKind::kAnswer) : std::nullopt;
}

}  // namespace keel::engine
