#include "cache/page_store.h"

#include <utility>

namespace keel::engine {
namespace {

using enum CacheKind;

/// Only the end of a long answer keeps its checkpoints. That is where its tool calls are.
constexpr std::size_t kMostCheckpointsPerAnswer = 16;
/// Checkpoints of window layers can share their pages, so there may be more of them than pages.
constexpr std::int64_t kCheckpointsPerWindowPage = 4;
constexpr std::int64_t kMostWindowCheckpoints = 1 << 12;

bool is_minor(const PageStore::Checkpoint& checkpoint) {
  return checkpoint.kind == CheckpointKind::kInterval || checkpoint.kind == CheckpointKind::kAnswer;
}

}  // namespace

PageStore::PageStore(const CacheLayout& layout)
    : spec_(layout.spec),
      tree_(layout.pools[kFull]),
      window_pages_(layout.pools[kWindow]),
      states_(layout.pools[kRecurrent]) {
  const std::int64_t spare =
      spec_.has(kRecurrent)
          ? layout.pools[kRecurrent] - layout.least_pools()[kRecurrent]
          : std::min(kCheckpointsPerWindowPage * layout.pools[kWindow], kMostWindowCheckpoints);
  most_minor_checkpoints_ = static_cast<std::size_t>(std::max<std::int64_t>(spare / 2, 1));
  most_checkpoints_ = static_cast<std::size_t>(spare + std::int64_t{3} * layout.options.sequences);
  if (spec_.needs_checkpoints()) checkpoints_.reserve(most_checkpoints_);
  if (spec_.has(kRecurrent)) states_.take();  // kZeroState
}

PoolSizes PageStore::used() const {
  return {{tree_.used(), window_pages_.used(), std::max<std::int64_t>(states_.used() - 1, 0)}};
}

Unit PageStore::add_page(Unit parent, const CacheScope& scope) {
  if (tree_.free() == 0 && tree_.idle() > 0) remove_page(tree_.oldest_idle());
  return tree_.free() > 0 ? tree_.add(parent, scope) : kNoUnit;
}

Unit PageStore::take_evicting(UnitPool& pool) {
  while (pool.available() == 0) {
    if (!evict_checkpoint()) return kNoUnit;
  }
  return pool.take();
}

Unit PageStore::take_window_page() { return take_evicting(window_pages_); }
Unit PageStore::take_state() { return take_evicting(states_); }

void PageStore::let_go(Unit page, bool keeps) {
  if (tree_.let_go(page) && !keeps) remove_page(page);
}

void PageStore::remove_page(Unit page) {
  shorten(page, tree_[page].start());
  tree_.remove(page);
}

void PageStore::shorten(Unit page, std::int32_t position) {
  tree_[page].size = position - tree_[page].start();
  if (tree_[page].checkpoints == 0) return;
  drop_checkpoints_if(
      [&](const Checkpoint& each) { return each.point.page == page && each.point.position > position; });
}

void PageStore::hold(ResumePoint& point, std::int32_t slack) {
  if (point.state != kNoUnit) states_.retain(point.state);
  point.window_depth = point.page == kNoUnit ? 0 : tree_[point.page].depth + 1;
  const std::int32_t first = spec_.first_window_page(point.position - slack);
  for (Unit page = point.page; point.window_depth > first && tree_[page].window_page != kNoUnit;
       page = tree_[page].parent) {
    window_pages_.retain(tree_[page].window_page);
    --point.window_depth;
  }
}

void PageStore::release(const ResumePoint& point) {
  if (point.state != kNoUnit) states_.release(point.state);
  ResumePoint window = point;
  if (point.page != kNoUnit) slide_window(window, tree_[point.page].depth + 1);
}

void PageStore::slide_window(ResumePoint& point, std::int32_t depth) {
  if (!spec_.has(kWindow) || depth <= point.window_depth) return;
  for (Unit page = point.page; page != kNoUnit && tree_[page].depth >= point.window_depth;
       page = tree_[page].parent) {
    if (tree_[page].depth < depth && tree_[page].window_page != kNoUnit) release_window_page(page);
  }
  point.window_depth = depth;
}

void PageStore::release_window_page(Unit page) {
  if (window_pages_.release(tree_[page].window_page)) tree_[page].window_page = kNoUnit;
}

std::optional<ResumePoint> PageStore::resume_point(Unit page, std::int32_t end) const {
  std::optional<ResumePoint> best;
  if (spec_.has(kRecurrent)) {
    if (tree_[page].checkpoints == 0) return best;
    for (const Checkpoint& checkpoint : checkpoints_) {
      const ResumePoint& point = checkpoint.point;
      if (point.page == page && point.position <= end && (!best || point.position > best->position))
        best = point;
    }
    return best;
  }
  for (Unit at = page; spec_.has(kWindow) && at != kNoUnit && tree_[at].depth >= spec_.first_window_page(end);
       at = tree_[at].parent) {
    if (tree_[at].window_page == kNoUnit) return best;
  }
  return ResumePoint{page, end};
}

PageStore::Checkpoint* PageStore::find_checkpoint(Unit page, std::int32_t position) {
  const auto found = std::ranges::find_if(checkpoints_, [&](const Checkpoint& each) {
    return each.point.page == page && each.point.position == position &&
           each.kind != CheckpointKind::kRollback;
  });
  return found == checkpoints_.end() ? nullptr : &*found;
}

void PageStore::add_checkpoint(const ResumePoint& point, CheckpointKind kind, std::uint64_t owner) {
  if (!spec_.needs_checkpoints() || point.page == kNoUnit) return;
  Checkpoint* known =
      kind == CheckpointKind::kRollback ? nullptr : find_checkpoint(point.page, point.position);
  if (known != nullptr) {
    *known = {known->point, std::max(known->kind, kind), owner, ++clock_};
    return;
  }
  if (checkpoints_.size() == most_checkpoints_) evict_checkpoint();
  Checkpoint& added = checkpoints_.emplace_back(Checkpoint{point, kind, owner, ++clock_});
  hold(added.point, 0);
  ++tree_[point.page].checkpoints;
  if (!is_minor(added)) return;
  drop_oldest_beyond(kMostCheckpointsPerAnswer, [&](const Checkpoint& each) {
    return each.kind == CheckpointKind::kAnswer && each.owner == owner;
  });
  drop_oldest_beyond(most_minor_checkpoints_, is_minor);
}

void PageStore::move_checkpoints(Unit from, Unit to) {
  for (Checkpoint& checkpoint : checkpoints_) {
    ResumePoint& point = checkpoint.point;
    if (point.page != from || point.position > tree_[to].start() + tree_[to].size) continue;
    const ResumePoint old = point;
    point.page = to;
    hold(point, 0);
    release(old);
    --tree_[from].checkpoints;
    ++tree_[to].checkpoints;
  }
}

void PageStore::keep_rollbacks() {
  for (Checkpoint& checkpoint : checkpoints_) {
    if (checkpoint.kind == CheckpointKind::kRollback) checkpoint.kind = CheckpointKind::kInterval;
  }
}

void PageStore::drop_checkpoint(std::size_t index) {
  const ResumePoint point = std::exchange(checkpoints_[index], checkpoints_.back()).point;
  checkpoints_.pop_back();
  release(point);
  --tree_[point.page].checkpoints;
}

template <class Test>
bool PageStore::drop_oldest_beyond(std::size_t limit, Test test) {
  std::size_t count = 0;
  std::size_t oldest = 0;
  for (std::size_t i = 0; i < checkpoints_.size(); ++i) {
    if (!test(checkpoints_[i])) continue;
    if (count++ == 0 || checkpoints_[i].last_used < checkpoints_[oldest].last_used) oldest = i;
  }
  if (count > limit) drop_checkpoint(oldest);
  return count > limit;
}

/// A rollback goes last. Without it, a failed call must replay its sequence.
bool PageStore::evict_checkpoint() {
  return drop_oldest_beyond(0,
                            [](const Checkpoint& each) { return each.kind != CheckpointKind::kRollback; }) ||
         drop_oldest_beyond(0, [](const Checkpoint& /*each*/) { return true; });
}

std::uint64_t PageStore::bytes_of(const PrefixTree::Page& page) const {
  return spec_.unit_bytes[kFull] + (page.window_page != kNoUnit ? spec_.unit_bytes[kWindow] : 0) +
         static_cast<std::uint64_t>(page.checkpoints) * spec_.unit_bytes[kRecurrent];
}

void PageStore::trim(std::uint64_t bytes) {
  // Evicting a page can also free the window pages of its ancestors, so the sum is then taken again.
  for (bool is_stale = true; std::exchange(is_stale, false);) {
    std::uint64_t held = 0;
    for (Unit page = tree_.oldest_idle(); page != kNoUnit; page = tree_[page].idlers[1])
      held += bytes_of(tree_[page]);
    while (!is_stale && tree_.idle() > 0 && (held > bytes || bytes == 0)) {
      const PrefixTree::Page& oldest = tree_[tree_.oldest_idle()];
      is_stale = oldest.window_page != kNoUnit;
      held -= bytes_of(oldest);
      remove_page(tree_.oldest_idle());
    }
  }
}

}  // namespace keel::engine
