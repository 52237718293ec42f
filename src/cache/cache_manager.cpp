// How sequences move between calls. cache_calls.cpp has how they grow.

#include "cache/cache_manager.h"

#include <utility>

#include "base/errors.h"

namespace keel::engine {

CacheManager::CacheManager(const CacheLayout& layout)
    : layout_(layout), store_(layout), sequences_(static_cast<std::size_t>(layout.options.sequences)) {
  in_call_.reserve(sequences_.size());
  in_pass_.reserve(sequences_.size());
  rows_.reserve(static_cast<std::size_t>(layout.options.pass_tokens));
  for (Sequence& sequence : sequences_) move(sequence, empty_point());
}

ResumePoint CacheManager::empty_point() const {
  return {.state = layout_.spec.has(CacheKind::kRecurrent) ? PageStore::kZeroState : kNoUnit};
}

CacheManager::Match CacheManager::match(const CacheScope& scope, std::span<const Token> tokens) const {
  Match best{empty_point()};
  store_.tree().for_each_match(scope, tokens, [&](Unit page, std::int32_t end) {
    best.common = std::max(best.common, end);
    if (end <= best.point.position) return;
    const std::optional<ResumePoint> point = store_.resume_point(page, end);
    if (point && point->position > best.point.position) best.point = *point;
  });
  return best;
}

/// The new point is held first, as it may lie on the old path.
void CacheManager::move(Sequence& sequence, ResumePoint point) {
  store_.tree().hold_path(point.page);
  store_.hold(point, CacheLayout::kWindowSlack);
  forget_draft(sequence);
  const ResumePoint old = std::exchange(sequence.point, point);
  store_.release(old);
  for (Unit page = old.page; page != kNoUnit;)
    store_.let_go(std::exchange(page, store_.tree()[page].parent), sequence.scope.keeps());
  sequence.is_restoring = false;
  has_new_idle_pages_ = true;
}

void CacheManager::resume(std::int32_t sequence, const CacheScope& scope, const Match& match,
                          std::uint64_t owner) {
  Sequence& own = sequences_[sequence];
  move(own, match.point);
  own.scope = scope;
  own.owner = owner;
  PageStore::Checkpoint* source = store_.find_checkpoint(own.point.page, own.point.position);
  if (source == nullptr) return;
  store_.renew(*source);
  if (source->owner == owner) return;
  source->kind = CheckpointKind::kTurn;
  const auto is_of_answer = [answered = source->owner](const PageStore::Checkpoint& each) {
    return each.kind == CheckpointKind::kAnswer && each.owner == answered;
  };
  // If that request's answer has come back, it is now known which of its checkpoints was needed.
  const auto has_come_back = [&](const PageStore::Checkpoint& each) {
    return is_of_answer(each) && each.point.position < own.point.position;
  };
  if (store_.has_checkpoint(has_come_back)) store_.drop_checkpoints_if(is_of_answer);
}

void CacheManager::release(std::int32_t sequence) { move(sequences_[sequence], empty_point()); }

void CacheManager::trim(std::uint64_t bytes) {
  if (std::exchange(has_new_idle_pages_, false) || bytes == 0) store_.trim(bytes);
}

std::int64_t CacheManager::pages_needed(std::int32_t sequence, std::int64_t size) const {
  const ResumePoint& point = sequences_[sequence].point;
  const bool shares_last_page = point.position % kPageSlots != 0 && store_.tree()[point.page].users > 1;
  return pages_for(size) - pages_for(point.position) + (shares_last_page ? 1 : 0);
}

void CacheManager::checkpoint(std::int32_t sequence, CheckpointKind kind) {
  const Sequence& own = sequences_[sequence];
  if (!own.is_restoring) store_.add_checkpoint(own.point, kind, own.owner);
}

void CacheManager::renew_checkpoint(std::int32_t sequence, std::int32_t position) {
  const Unit page = page_at(sequence, CacheKind::kFull, (position - 1) / kPageSlots);
  if (PageStore::Checkpoint* found = store_.find_checkpoint(page, position)) store_.renew(*found);
}

Unit CacheManager::page_at(std::int32_t sequence, CacheKind kind, std::int32_t depth) const {
  const PrefixTree& tree = store_.tree();
  Unit page = sequences_[sequence].point.page;
  while (page != kNoUnit && tree[page].depth > depth) page = tree[page].parent;
  if (page == kNoUnit || tree[page].depth != depth) return kNoUnit;
  return kind == CacheKind::kFull ? page : tree[page].window_page;
}

Unit CacheManager::state_at(std::int32_t sequence, std::int32_t position) {
  const Sequence& own = sequences_[sequence];
  if (position == own.point.position) return own.point.state;
  const PageStore::Checkpoint* found =
      store_.find_checkpoint(page_at(sequence, CacheKind::kFull, (position - 1) / kPageSlots), position);
  return found != nullptr ? found->point.state : kNoUnit;
}

void CacheManager::begin_restoring(std::int32_t sequence) {
  Sequence& own = sequences_[sequence];
  const std::int32_t border = own.point.position / kPageSlots * kPageSlots;
  move(own, {page_at(sequence, CacheKind::kFull, border / kPageSlots - 1), border});
  own.is_restoring = true;
}

Status CacheManager::restore_page(std::int32_t sequence, std::span<const Token> tokens, bool has_window,
                                  const Load& load) {
  Sequence& own = sequences_[sequence];
  KEEL_TRY(add_page(own, has_window));
  PrefixTree::Page& page = store_.tree()[own.point.page];
  Status loaded = guarded([&]() -> Status {
    if (layout_.spec.has(CacheKind::kFull)) KEEL_TRY(load(CacheKind::kFull, own.point.page));
    return has_window ? load(CacheKind::kWindow, page.window_page) : Status();
  });
  if (!loaded.ok()) {
    drop_last_page(own);
    return loaded;
  }
  std::ranges::copy(tokens, page.tokens.begin());
  page.size = static_cast<std::int32_t>(tokens.size());
  own.point.position += page.size;
  has_window ? slide_window(own) : store_.slide_window(own.point, page.depth + 1);
  return {};
}

Status CacheManager::finish_restoring(std::int32_t sequence, const Load& load) {
  Sequence& own = sequences_[sequence];
  if (layout_.spec.has(CacheKind::kRecurrent)) {
    own.point.state = store_.take_state();
    if (own.point.state == kNoUnit) return {StatusCode::kInternal, "the cache has no free state"};
    KEEL_TRY(load(CacheKind::kRecurrent, own.point.state));
  }
  own.is_restoring = false;
  return {};
}

}  // namespace keel::engine
