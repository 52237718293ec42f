#include "cache/prefix_tree.h"

#include <utility>

namespace keel::engine {

PrefixTree::PrefixTree(std::int64_t capacity) : pool_(capacity) {
  pages_.reserve(static_cast<std::size_t>(capacity));
}

Unit PrefixTree::add(Unit parent, const CacheScope& scope) {
  const Unit added = pool_.take();
  if (added == std::ssize(pages_)) pages_.emplace_back();
  Page& page = pages_[added] = {.parent = parent, .users = 1};
  if (parent == kNoUnit) {
    page.scope = scope;
  } else {
    page.depth = pages_[parent].depth + 1;
  }
  page.siblings[1] = std::exchange(first_child_of(parent), added);
  if (page.siblings[1] != kNoUnit) pages_[page.siblings[1]].siblings[0] = added;
  return added;
}

void PrefixTree::remove(Unit page) {
  leave_idle_list(page);
  const auto [previous, next] = pages_[page].siblings;
  (previous == kNoUnit ? first_child_of(pages_[page].parent) : pages_[previous].siblings[1]) = next;
  if (next != kNoUnit) pages_[next].siblings[0] = previous;
  pages_[page].scope = {};
  pool_.release(page);
}

void PrefixTree::hold_path(Unit page) {
  for (; page != kNoUnit; page = pages_[page].parent) {
    if (pages_[page].users++ == 0) leave_idle_list(page);
  }
}

bool PrefixTree::let_go(Unit page) {
  if (--pages_[page].users > 0) return false;
  const Unit newest = std::exchange(idle_ends_[1], page);
  pages_[page].idlers = {newest, kNoUnit};
  (newest == kNoUnit ? idle_ends_[0] : pages_[newest].idlers[1]) = page;
  ++idle_;
  return true;
}

void PrefixTree::leave_idle_list(Unit page) {
  const auto [older, newer] = pages_[page].idlers;
  (older == kNoUnit ? idle_ends_[0] : pages_[older].idlers[1]) = newer;
  (newer == kNoUnit ? idle_ends_[1] : pages_[newer].idlers[0]) = older;
  --idle_;
}

std::int32_t PrefixTree::common_tokens(const Page& page, std::span<const Token> tokens) {
  const auto own = std::span(page.tokens).first(static_cast<std::size_t>(page.size));
  return static_cast<std::int32_t>(
      std::ranges::mismatch(own, tokens.subspan(static_cast<std::size_t>(page.start()))).in1 - own.begin());
}

}  // namespace keel::engine
