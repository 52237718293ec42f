#pragma once

#include <chrono>
#include <list>

#include "cache/checkpoint_plan.h"
#include "scheduler/prompt_store.h"
#include "scheduler/task.h"

namespace keel::engine {

/// A request on its way through the scheduler.
struct Request {
  enum class Phase : std::uint8_t {
    kUnstarted,  ///< It has no pages: it waits for a slot, for room in the pool, or for another request's
                 ///< prompt.
    kRestoring,  ///< Its prompt is coming from the disk.
    kRunning,
  };

  Task task;
  CacheScope scope;
  CheckpointPlan checkpoints;
  std::chrono::steady_clock::time_point arrival;
  std::uint64_t number = 0;
  std::uint64_t group = 0;  ///< The same for the requests of one client's call.

  Phase phase = Phase::kUnstarted;
  std::int32_t sequence = 0;           ///< Its slot, once it has one.
  std::optional<std::int32_t> reused;  ///< Once it has first started to run.
  std::optional<PromptStore::Cursor> on_disk;
  std::optional<PromptStore::Restoration> restoration;
  std::int64_t quota = 0;        ///< Its tokens in this step.
  std::span<const Token> draft;  ///< The guesses that follow its token in this step.
  std::int32_t draft_row = 0;    ///< Where the logits after them start, among those of all drafts.
  std::int32_t drafted_count = 0;
  std::int32_t accepted_count = 0;
  bool looks_again = false;  ///< A failed step may have left more of its tokens in the cache.
  bool has_waited = false;   ///< It has waited for another request to compute the start of its prompt.
  bool has_ended = false;

  /// At least the last token must be computed, for its logits.
  std::span<const Token> reusable() const {
    return std::span(task.tokens()).first(static_cast<std::size_t>(task.first_needed()));
  }
};

using RequestList = std::list<Request>;

}  // namespace keel::engine
