#pragma once

#include <optional>
#include <vector>

#include "cache/cache_layout.h"
#include "cache/prefix_tree.h"

namespace keel::engine {

/// A position in the cache, with all that a sequence needs to go on from there.
struct ResumePoint {
  Unit page = kNoUnit;  ///< Holds the token before the position. There is none at position 0.
  std::int32_t position = 0;
  Unit state = kNoUnit;
  /// It holds the window pages from this depth on, up to that of `page`.
  std::int32_t window_depth = 0;
};

/// Why a checkpoint was taken, which decides how long it stays.
enum class CheckpointKind : std::uint8_t {
  kInterval,  ///< At long intervals.
  kAnswer,    ///< At short intervals in an answer, which may come back spelled differently.
  kTurn,      ///< Where conversations diverge.
  kRollback,  ///< Where a call began. It lasts until the call ends.
};

/// The three pools, the prefix tree over them, and the checkpoints. It evicts what is least recently used
/// whenever a pool is empty. Only the constructor allocates.
///
/// A window page lives as long as a sequence or a checkpoint holds it, and a state likewise. A checkpoint
/// does not hold its full pages, and goes when they do.
class PageStore {
 public:
  /// The state of an empty sequence. Nothing ever writes it.
  static constexpr Unit kZeroState = 0;

  struct Checkpoint {
    ResumePoint point;
    CheckpointKind kind = CheckpointKind::kTurn;
    std::uint64_t owner = 0;  ///< Identifies the request that took it.
    std::uint64_t last_used = 0;
  };

  explicit PageStore(const CacheLayout& layout);

  PrefixTree& tree() { return tree_; }
  const PrefixTree& tree() const { return tree_; }
  /// The units in use, of each kind, without the zero state.
  PoolSizes used() const;

  // Each of these three returns kNoUnit if running sequences hold the whole pool.
  Unit add_page(Unit parent, const CacheScope& scope);
  Unit take_window_page();
  Unit take_state();

  /// Takes a user from a page. Unless it is to be kept, the page is freed when it has none.
  void let_go(Unit page, bool keeps);
  /// Forgets a page's tokens from a position on. It must have no children.
  void shorten(Unit page, std::int32_t position);

  /// Holds the point's state, and the pages of its window and of `slack` tokens before that. Sets its
  /// `window_depth`.
  void hold(ResumePoint& point, std::int32_t slack);
  /// Lets go of the point's state and window.
  void release(const ResumePoint& point);
  /// Lets go of its window pages before this depth.
  void slide_window(ResumePoint& point, std::int32_t depth);
  void release_window_page(Unit page);
  bool is_sole_holder(Unit state) const { return states_.references(state) == 1; }
  void retain_state(Unit state) { states_.retain(state); }
  void release_state(Unit state) { states_.release(state); }

  /// The latest point in the page, up to position `end`, from which a sequence can resume.
  std::optional<ResumePoint> resume_point(Unit page, std::int32_t end) const;

  /// Adds a checkpoint, or renews the one that is there.
  void add_checkpoint(const ResumePoint& point, CheckpointKind kind, std::uint64_t owner);
  /// Null if there is none.
  Checkpoint* find_checkpoint(Unit page, std::int32_t position);
  void renew(Checkpoint& checkpoint) { checkpoint.last_used = ++clock_; }
  /// Moves the checkpoints that lie in both of two pages with the same first tokens.
  void move_checkpoints(Unit from, Unit to);
  /// Turns the rollbacks into ordinary checkpoints.
  void keep_rollbacks();

  template <class Test>
  bool has_checkpoint(Test test) const {
    return std::ranges::any_of(checkpoints_, test);
  }
  template <class Test>
  void drop_checkpoints_if(Test test) {
    for (std::size_t i = checkpoints_.size(); i-- > 0;) {
      if (test(checkpoints_[i])) drop_checkpoint(i);
    }
  }

  /// Evicts idle pages until they, their window pages and their states take at most this many bytes.
  void trim(std::uint64_t bytes);

 private:
  void remove_page(Unit page);
  void drop_checkpoint(std::size_t index);
  /// Drops the least recently used checkpoint if more than `limit` pass the test. Returns whether it did.
  template <class Test>
  bool drop_oldest_beyond(std::size_t limit, Test test);
  bool evict_checkpoint();
  Unit take_evicting(UnitPool& pool);
  std::uint64_t bytes_of(const PrefixTree::Page& page) const;

  CacheSpec spec_;
  PrefixTree tree_;
  UnitPool window_pages_;
  UnitPool states_;
  std::vector<Checkpoint> checkpoints_;
  std::size_t most_checkpoints_;
  std::size_t most_minor_checkpoints_;  ///< Of the kinds kInterval and kAnswer.
  std::uint64_t clock_ = 0;
};

}  // namespace keel::engine
