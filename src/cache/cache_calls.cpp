// The part of the cache manager that appends tokens to sequences.

#include <utility>

#include "base/errors.h"
#include "cache/cache_manager.h"

namespace keel::engine {
namespace {

using models::Dimension;
using models::Input;

/// The pools are sized, and a scheduler counts pages, so that this cannot happen.
Status pool_exhausted() { return {StatusCode::kInternal, "the cache has no room for a running sequence"}; }

}  // namespace

Status CacheManager::begin(std::int32_t sequence, const Copy& copy) {
  Sequence& own = sequences_[sequence];
  if (own.call_start != kNever) return {};
  if (const std::int32_t offset = own.point.position % kPageSlots; offset != 0) {
    // Other sequences see only their own part of a page, so the first to go on from its end needs no copy.
    const PrefixTree::Page& page = store_.tree()[own.point.page];
    const bool must_branch = offset < page.size || page.has_writer;
    const bool may_overwrite = page.users == 1 && (!own.scope.keeps() || pages_available() == 0);
    if (must_branch && may_overwrite) {
      store_.shorten(own.point.page, own.point.position);
    } else if (must_branch) {
      KEEL_TRY(copy_last_page(own, copy));
    }
    store_.tree()[own.point.page].has_writer = true;
  }
  own.call_start = own.confirmed = own.point.position;
  in_call_.push_back(sequence);
  store_.add_checkpoint(own.point, CheckpointKind::kRollback, own.owner);
  return {};
}

Status CacheManager::copy_last_page(Sequence& sequence, const Copy& copy) {
  PrefixTree& tree = store_.tree();
  const Unit old = sequence.point.page;
  const std::int32_t size = sequence.point.position - tree[old].start();
  const bool has_window = layout_.spec.has(CacheKind::kWindow);
  const Unit fresh = store_.add_page(tree[old].parent, sequence.scope);
  if (fresh == kNoUnit) return pool_exhausted();
  if (has_window) tree[fresh].window_page = store_.take_window_page();
  const Status copied = guarded([&]() -> Status {
    if (has_window && tree[fresh].window_page == kNoUnit) return pool_exhausted();
    KEEL_TRY(copy(CacheKind::kFull, old, fresh, size));
    return has_window ? copy(CacheKind::kWindow, tree[old].window_page, tree[fresh].window_page, size)
                      : Status();
  });
  if (copied.ok()) {
    std::copy_n(tree[old].tokens.begin(), size, tree[fresh].tokens.begin());
    tree[fresh].size = size;
    if (tree[old].users == 1) store_.move_checkpoints(old, fresh);  // They go with the branch that is in use.
    sequence.point.page = fresh;
    has_new_idle_pages_ = true;
  }
  const Unit unused = copied.ok() ? old : fresh;
  if (tree[unused].window_page != kNoUnit) store_.release_window_page(unused);
  store_.let_go(unused, copied.ok() && sequence.scope.keeps());
  return copied;
}

Status CacheManager::add_page(Sequence& sequence, bool has_window) {
  const Unit page = store_.add_page(sequence.point.page, sequence.scope);
  if (page == kNoUnit) return pool_exhausted();
  sequence.point.page = page;
  if (!has_window) return {};
  store_.tree()[page].window_page = store_.take_window_page();
  if (store_.tree()[page].window_page != kNoUnit) return {};
  drop_last_page(sequence);
  return pool_exhausted();
}

void CacheManager::drop_last_page(Sequence& sequence) {
  const Unit last = sequence.point.page;
  const PrefixTree::Page& page = store_.tree()[last];
  if (page.window_page != kNoUnit && page.depth >= sequence.point.window_depth)
    store_.release_window_page(last);
  sequence.point.page = page.parent;
  sequence.point.position = page.start();
  store_.let_go(last, false);
}

void CacheManager::slide_window(Sequence& sequence) {
  ResumePoint& point = sequence.point;
  store_.slide_window(point, layout_.spec.first_window_page(point.position - CacheLayout::kWindowSlack));
}

Status CacheManager::add(BatchPlan& plan, const BatchItem& item) {
  Sequence& own = sequences_[item.sequence];
  ResumePoint& point = own.point;
  const std::int32_t offset = point.position % kPageSlots;
  const std::int64_t row = plan.live[Dimension::kTokens];
  if (own.pass_start == kNever) {
    own.pass_start = point.position;
    in_pass_.push_back(item.sequence);
  }
  if (offset == 0) KEEL_TRY(add_page(own, layout_.spec.has(CacheKind::kWindow)));
  if (point.state != kNoUnit) {
    if (own.draft_start != kNever && point.position >= own.draft_start) {
      if (own.held_draft_states == layout_.draft_states) return pool_exhausted();
      store_.retain_state(point.state);
      own.draft_states[own.held_draft_states++] = point.state;
    }
    // A state that a checkpoint or another sequence holds is only read.
    const Unit next = store_.is_sole_holder(point.state) ? point.state : store_.take_state();
    if (next == kNoUnit) return pool_exhausted();
    plan[Input::kStateSlots][2 * row] = point.state;
    plan[Input::kStateSlots][2 * row + 1] = next;
    if (next != point.state) store_.release_state(std::exchange(point.state, next));
  }

  PrefixTree::Page& page = store_.tree()[point.page];
  page.tokens[offset] = item.token;
  page.size = offset + 1;
  plan[Input::kTokens][row] = item.token;
  std::int32_t* previous = plan[Input::kPreviousTokens] + row * models::kTokenHistory;
  for (std::int32_t back = 1; back <= models::kTokenHistory; ++back) {
    if (back <= offset) {
      previous[back - 1] = page.tokens[offset - back];
    } else {
      previous[back - 1] =
          page.parent == kNoUnit ? -1 : store_.tree()[page.parent].tokens[kPageSlots + offset - back];
    }
  }
  std::ranges::copy(own.scope.adapters.words,
                    plan[Input::kAdapters] + row * std::ssize(own.scope.adapters.words));
  plan[Input::kPositions][row] = point.position;
  plan[Input::kSlots][row] = point.page * kPageSlots + offset;
  plan[Input::kWindowSlots][row] = page.window_page * kPageSlots + offset;
  if (item.wants_logits)
    plan[Input::kOutputRows][plan.live[Dimension::kOutputs]++] = static_cast<std::int32_t>(row);
  ++plan.live[Dimension::kTokens];
  rows_.push_back(item.sequence);
  ++point.position;
  return {};
}

void CacheManager::list_pages(BatchPlan& plan, Sequence& sequence, CacheKind kind) const {
  if (!layout_.spec.has(kind)) return;
  const PrefixTree& tree = store_.tree();
  const bool is_full = kind == CacheKind::kFull;
  const std::int32_t first = is_full ? 0 : layout_.spec.first_window_page(sequence.pass_start);
  std::int32_t* table = plan[is_full ? Input::kPageTable : Input::kWindowPageTable];
  std::int64_t& listed = plan.live[is_full ? Dimension::kPages : Dimension::kWindowPages];
  const auto origin = static_cast<std::int32_t>(listed - first);
  for (Unit page = sequence.point.page; page != kNoUnit && tree[page].depth >= first;
       page = tree[page].parent) {
    table[origin + tree[page].depth] = is_full ? page : tree[page].window_page;
    ++listed;
  }
  sequence.origins[kind] = origin * kPageSlots;
}

void CacheManager::finish_pass(BatchPlan& plan) {
  for (const std::int32_t sequence : in_pass_) {
    Sequence& own = sequences_[sequence];
    list_pages(plan, own, CacheKind::kFull);
    list_pages(plan, own, CacheKind::kWindow);
    slide_window(own);  // Devices run the passes in order, so a later one may reuse those pages.
    own.pass_start = kNever;
  }
  for (std::size_t row = 0; row < rows_.size(); ++row) {
    const ByCacheKind<std::int32_t>& origins = sequences_[rows_[row]].origins;
    const std::int32_t end = plan[Input::kPositions][row] + 1;
    plan[Input::kRanges][2 * row] = origins[CacheKind::kFull];
    plan[Input::kRanges][2 * row + 1] = origins[CacheKind::kFull] + end;
    plan[Input::kWindowRanges][2 * row] =
        origins[CacheKind::kWindow] + std::max(end - layout_.spec.window, 0);
    plan[Input::kWindowRanges][2 * row + 1] = origins[CacheKind::kWindow] + end;
  }
  in_pass_.clear();
  rows_.clear();
}

void CacheManager::end_call(Sequence& sequence) {
  // Only the page in which the call began has been claimed.
  PrefixTree& tree = store_.tree();
  for (Unit page = sequence.point.page;
       page != kNoUnit && tree[page].start() + kPageSlots > sequence.call_start; page = tree[page].parent)
    tree[page].has_writer = false;
  sequence.call_start = sequence.pass_start = kNever;
}

void CacheManager::commit() {
  for (const std::int32_t sequence : in_call_) end_call(sequences_[sequence]);
  in_call_.clear();
  store_.drop_checkpoints_if(
      [](const PageStore::Checkpoint& each) { return each.kind == CheckpointKind::kRollback; });
}

void CacheManager::abort() {
  store_.keep_rollbacks();
  for (const std::int32_t sequence : in_call_) roll_back(sequences_[sequence]);
  in_call_.clear();
  in_pass_.clear();
  rows_.clear();
}

void CacheManager::cut(Sequence& sequence, std::int32_t position) {
  ResumePoint& point = sequence.point;
  while (point.page != kNoUnit && store_.tree()[point.page].start() >= position) drop_last_page(sequence);
  if (point.position > position) store_.shorten(point.page, position);
  point.position = position;
}

void CacheManager::begin_draft(std::int32_t sequence, std::int32_t position) {
  sequences_[sequence].draft_start = position;
}

void CacheManager::end_draft(std::int32_t sequence, std::int32_t position) {
  Sequence& own = sequences_[sequence];
  if (own.draft_start != kNever && position < own.point.position) {
    cut(own, position);
    if (own.point.state != kNoUnit) std::swap(own.point.state, own.draft_states[position - own.draft_start]);
  }
  forget_draft(own);
}

void CacheManager::forget_draft(Sequence& sequence) {
  while (sequence.held_draft_states > 0)
    store_.release_state(sequence.draft_states[--sequence.held_draft_states]);
  sequence.draft_start = kNever;
}

void CacheManager::roll_back(Sequence& sequence) {
  const PrefixTree& tree = store_.tree();
  ResumePoint& point = sequence.point;
  const std::int32_t start = sequence.call_start;
  const std::int32_t confirmed = sequence.confirmed;
  const bool is_sound = point.position == confirmed && sequence.pass_start == kNever;
  end_call(sequence);
  if (is_sound && confirmed > start && sequence.scope.keeps())
    store_.add_checkpoint(point, CheckpointKind::kTurn, sequence.owner);

  // What a failed pass has written may be anything, even NaN.
  cut(sequence, confirmed);

  for (Unit page = point.page; page != kNoUnit; page = tree[page].parent) {
    if (tree[page].start() >= start) continue;
    const std::optional<ResumePoint> earlier =
        store_.resume_point(page, std::min(start, tree[page].start() + kPageSlots));
    if (earlier) return move(sequence, *earlier);
  }
  move(sequence, empty_point());
}

}  // namespace keel::engine
