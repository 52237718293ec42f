#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "cache/batch_plan.h"
#include "cache/page_store.h"

namespace keel::engine {

/// Owns a context's cache: says where each sequence's keys, values and states lie, shares them among
/// sequences, and writes the plan of each micro-batch. It touches no device, and only the constructor
/// allocates.
///
/// A sequence is a path in the prefix tree, up to its *position*: the number of its tokens that are computed.
///
/// Tokens are appended in a *call*: `begin` for each of its sequences; `add` for each token and `finish_pass`
/// for each micro-batch; `confirm` for each token whose pass has succeeded; and then `commit` or `abort`.
class CacheManager {
 public:
  /// Copies the first slots of one unit to another.
  using Copy = std::function<Status(CacheKind kind, Unit from, Unit to, std::int32_t slots)>;
  /// Fills one unit.
  using Load = std::function<Status(CacheKind kind, Unit unit)>;

  struct Match {
    ResumePoint point;        ///< The latest within the tokens.
    std::int32_t common = 0;  ///< How many of the tokens the cache has seen. It may be beyond that point.
  };

  explicit CacheManager(const CacheLayout& layout);

  const CacheLayout& layout() const { return layout_; }
  std::int32_t position(std::int32_t sequence) const { return sequences_[sequence].point.position; }
  PoolSizes used() const { return store_.used(); }

  Match match(const CacheScope& scope, std::span<const Token> tokens) const;
  /// Moves a sequence to the point of a match that has just been made. `owner` identifies its request.
  void resume(std::int32_t sequence, const CacheScope& scope, const Match& match, std::uint64_t owner = 0);
  /// Empties a sequence. Its pages stay cached if its scope keeps them.
  void release(std::int32_t sequence);
  /// Evicts what no sequence is using, down to this many bytes. The limit must stay the same, or be 0.
  void trim(std::uint64_t bytes);

  /// The full pages that no sequence holds.
  std::int64_t pages_available() const { return store_.tree().free() + store_.tree().idle(); }
  /// The most that a sequence takes of those to grow to `size` tokens.
  std::int64_t pages_needed(std::int32_t sequence, std::int64_t size) const;

  /// Keeps the sequence's window and state as they are at its position, so that another can resume there.
  void checkpoint(std::int32_t sequence, CheckpointKind kind);
  /// Marks an earlier checkpoint of the sequence as used, if there is one at this position.
  void renew_checkpoint(std::int32_t sequence, std::int32_t position);

  /// Gives the sequence a last page that it can append to. It does nothing the second time in a call.
  Status begin(std::int32_t sequence, const Copy& copy);
  Status add(BatchPlan& plan, const BatchItem& item);
  /// Writes the plan's page tables and ranges.
  void finish_pass(BatchPlan& plan);
  void confirm(std::int32_t sequence) { ++sequences_[sequence].confirmed; }
  void commit();
  /// Takes each sequence of the call back to where it began, or to an earlier point if that has been evicted.
  /// The confirmed tokens stay cached if the scope keeps them.
  void abort();

  /// Makes the sequence's tokens from this position on a *draft*, which `end_draft` can take back. The
  /// layout's `most_drafted` bounds the drafts of all sequences together. A move or an `abort` ends the draft
  /// too.
  void begin_draft(std::int32_t sequence, std::int32_t position);
  /// Keeps the tokens before a position within the draft, and forgets the rest. No call may be under way.
  void end_draft(std::int32_t sequence, std::int32_t position);

  // A sequence is restored page by page, and then gets its state. It cannot be in a call until then.

  /// Takes the sequence back to the start of its last page, unless that is full.
  void begin_restoring(std::int32_t sequence);
  Status restore_page(std::int32_t sequence, std::span<const Token> tokens, bool has_window,
                      const Load& load);
  Status finish_restoring(std::int32_t sequence, const Load& load);

  /// The sequence's unit for the page at this depth, or kNoUnit.
  Unit page_at(std::int32_t sequence, CacheKind kind, std::int32_t depth) const;
  /// Its state at this position, or kNoUnit.
  Unit state_at(std::int32_t sequence, std::int32_t position);

 private:
  static constexpr std::int32_t kNever = -1;

  struct Sequence {
    ResumePoint point;
    CacheScope scope;
    std::uint64_t owner = 0;
    bool is_restoring = false;
    std::int32_t call_start = kNever;  ///< Its position when the call began.
    std::int32_t confirmed = 0;        ///< The position up to which the call has succeeded.
    std::int32_t pass_start = kNever;  ///< Its position when the micro-batch began.
    /// The virtual slot that position 0 has or would have in each page table of the micro-batch.
    ByCacheKind<std::int32_t> origins;
    std::int32_t draft_start = kNever;
    /// It holds the state before each token of the draft.
    std::array<Unit, CacheLayout::kMostDraftStates> draft_states{};
    std::int32_t held_draft_states = 0;
  };

  ResumePoint empty_point() const;
  void move(Sequence& sequence, ResumePoint point);
  Status copy_last_page(Sequence& sequence, const Copy& copy);
  Status add_page(Sequence& sequence, bool has_window);
  /// Frees the sequence's last page, which nothing else may use.
  void drop_last_page(Sequence& sequence);
  void slide_window(Sequence& sequence);
  void list_pages(BatchPlan& plan, Sequence& sequence, CacheKind kind) const;
  /// Forgets the tokens from a position on. It leaves the state as it is.
  void cut(Sequence& sequence, std::int32_t position);
  void forget_draft(Sequence& sequence);
  void roll_back(Sequence& sequence);
  void end_call(Sequence& sequence);

  CacheLayout layout_;
  PageStore store_;
  std::vector<Sequence> sequences_;
  std::vector<std::int32_t> in_call_;
  std::vector<std::int32_t> in_pass_;
  std::vector<std::int32_t> rows_;  ///< The sequence of each token of the micro-batch.
  bool has_new_idle_pages_ = false;
};

}  // namespace keel::engine
