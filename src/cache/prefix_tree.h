#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cache/unit_pool.h"
#include "keel/engine/model.h"
#include "keel/graph/graph.h"
#include "models/adapter_mix.h"

namespace keel::engine {

/// Says which sequences may share pages: those whose scopes are equal.
struct CacheScope {
  /// With a salt, the pages stay cached when their sequences have ended. Without one, they are freed.
  std::shared_ptr<const std::string> salt;
  std::uint64_t owner = 0;  ///< Tells scopes without a salt apart.
  models::AdapterMix adapters;

  bool keeps() const { return salt != nullptr; }
  bool operator==(const CacheScope& other) const {
    if (adapters != other.adapters) return false;
    return salt && other.salt ? *salt == *other.salt : salt == other.salt && owner == other.owner;
  }
};

/// The prefix index: a tree with a node for each page of the full cache, numbered as that page is. The path
/// from a root to a page spells the tokens whose keys and values those pages hold. Only a full page has
/// children.
///
/// A page is *idle* while no sequence runs through it. Idle pages wait in the order of their last use, in
/// which a page always comes before its parent. Only the constructor allocates.
class PrefixTree {
 public:
  struct Page {
    Unit parent = kNoUnit;
    std::int32_t depth = 0;
    std::int32_t size = 0;   ///< The number of tokens.
    std::int32_t users = 0;  ///< The sequences that run through it.
    CacheScope scope;        ///< Only of a root.

    // The cache manager's notes.
    Unit window_page = kNoUnit;  ///< Holds the same tokens for the window layers, if they are still there.
    std::int32_t checkpoints = 0;
    bool has_writer = false;  ///< A sequence is appending to it.

    Unit first_child = kNoUnit;
    std::array<Unit, 2> siblings = {kNoUnit, kNoUnit};  ///< The previous and the next.
    std::array<Unit, 2> idlers = {kNoUnit, kNoUnit};    ///< The older and the newer.
    std::array<Token, kPageSlots> tokens{};

    /// The position of its first token.
    std::int32_t start() const { return depth * kPageSlots; }
  };

  explicit PrefixTree(std::int64_t capacity);

  Page& operator[](Unit page) { return pages_[page]; }
  const Page& operator[](Unit page) const { return pages_[page]; }
  std::int64_t used() const { return pool_.used(); }
  std::int64_t free() const { return pool_.available(); }
  std::int64_t idle() const { return idle_; }
  /// It has no children. Its `idlers` lead to the other idle pages.
  Unit oldest_idle() const { return idle_ends_[0]; }

  /// Adds an empty page with one user, who must already hold the parent. A page must be free.
  Unit add(Unit parent, const CacheScope& scope);
  /// Frees an idle page without children.
  void remove(Unit page);

  /// Adds a user to the page, and to each of its ancestors.
  void hold_path(Unit page);
  /// Takes a user from the page alone. Returns whether it is idle now.
  bool let_go(Unit page);

  /// Calls `visit(page, end)` for each page of the scope that has some of the tokens at their positions, up
  /// to position `end`, and whose ancestors have all those before.
  template <class Visit>
  void for_each_match(const CacheScope& scope, std::span<const Token> tokens, Visit visit) const {
    for (Unit at = first_root_; at != kNoUnit;) {
      const Page& page = pages_[at];
      const std::int32_t common = page.depth > 0 || page.scope == scope ? common_tokens(page, tokens) : 0;
      if (common > 0) visit(at, page.start() + common);
      if (common == kPageSlots && page.first_child != kNoUnit) {
        at = page.first_child;
        continue;
      }
      while (at != kNoUnit && pages_[at].siblings[1] == kNoUnit) at = pages_[at].parent;
      if (at != kNoUnit) at = pages_[at].siblings[1];
    }
  }

 private:
  static std::int32_t common_tokens(const Page& page, std::span<const Token> tokens);
  Unit& first_child_of(Unit parent) { return parent == kNoUnit ? first_root_ : pages_[parent].first_child; }
  void leave_idle_list(Unit page);

  UnitPool pool_;
  std::vector<Page> pages_;
  Unit first_root_ = kNoUnit;
  std::array<Unit, 2> idle_ends_ = {kNoUnit, kNoUnit};  ///< The oldest and the newest.
  std::int64_t idle_ = 0;
};

}  // namespace keel::engine
