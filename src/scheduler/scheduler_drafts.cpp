// The part of the scheduler that adds drafts to a step, and verifies them.

#include <algorithm>

#include "scheduler/scheduler.h"

namespace keel::engine {

/// A draft stays within the request's limits, and never makes another request give up its pages.
void Scheduler::propose_drafts() {
  if (!speculator_ || answers_.empty() || std::exchange(skips_drafts_, false)) return;
  std::int64_t free_pages = -pages_short();
  for (auto& [request, most_tokens] : answers_) {
    const auto size = static_cast<std::int32_t>(request->task.tokens().size());
    most_tokens = std::min(options().speculation.max_tokens, options().length - size);
    if (const std::int32_t left = request->task.tokens_left(); left > 0)
      most_tokens = std::min(most_tokens, left - 1);
    const auto in_last_page = static_cast<std::int32_t>(pages_for(size) * kPageSlots - size);
    if (most_tokens > in_last_page && free_pages-- <= 0) most_tokens = in_last_page;
  }
  const CacheLayout& layout = cache().layout();
  const auto free_rows = static_cast<std::int32_t>(layout.options.pass_logits - std::ssize(answers_));
  speculator_->propose(answers_, std::min(layout.most_drafted(), free_rows));

  std::int32_t row = 0;
  for (const auto& [request, most_tokens] : answers_) {
    if (request->draft.empty()) continue;
    request->draft_row = std::exchange(row, row + static_cast<std::int32_t>(request->draft.size()));
    cache().begin_draft(request->sequence, static_cast<std::int32_t>(request->task.tokens().size()));
  }
}

std::span<float> Scheduler::draft_logits(const Request& request, std::int32_t token) const {
  const auto size = static_cast<std::size_t>(model_.info().vocab_size);
  return {reinterpret_cast<float*>(draft_logits_.mutable_data()) + (request.draft_row + token) * size, size};
}

/// Each token is sampled exactly as it would be without a draft. If it is the draft's, the logits after it
/// are there already. So neither the sampler nor the grammar ever goes back.
void Scheduler::verify_draft(Request& request) {
  const std::span<const Token> draft = std::exchange(request.draft, {});
  const auto start = static_cast<std::int32_t>(request.task.tokens().size());
  request.drafted_count += static_cast<std::int32_t>(draft.size());
  std::int32_t accepted = 0;
  while (collect_result(request, start + accepted) && accepted < std::ssize(draft) &&
         results_.back().token == draft[accepted]) {
    ++request.accepted_count;
    request.task.start_mask();
    request.task.take_logits(model_, start + accepted, draft_logits(request, accepted));
    ++accepted;
  }
  cache().end_draft(request.sequence, start + accepted);
  totals_.drafted_tokens += draft.size();
  totals_.accepted_tokens += static_cast<std::uint64_t>(accepted);
  totals_.computed_tokens += static_cast<std::uint64_t>(accepted);
}

void Scheduler::drop_drafts() {
  for (const auto& [request, most_tokens] : answers_) {
    request->draft = {};
    cache().end_draft(request->sequence, cache().position(request->sequence));
  }
}

}  // namespace keel::engine
