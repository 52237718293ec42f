#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "tokenizer/vocabulary.h"

namespace keel::text {

/// The bytes [begin, end) of a text, and the token that they make, if any.
struct Symbol {
  std::uint32_t begin = 0;
  std::uint32_t end = 0;
  TokenId id = kNoToken;
};

struct Merge {
  std::uint32_t rank = 0;
  TokenId result = kNoToken;
};

/// The loop that BPE and SentencePiece share: merge the neighbouring pair of lowest rank, leftmost
/// on ties, until none is left. Takes O(n log n) time, and keeps its memory between calls.
class PairMerger {
 public:
  /// `merge_of(left, right)` gives the std::optional<Merge> of two neighbouring symbols.
  template <class MergeOf>
  void merge(std::vector<Symbol>& symbols, const MergeOf& merge_of) {
    const auto count = static_cast<std::uint32_t>(symbols.size());
    const auto offer = [&](std::uint32_t left) {
      if (left >= count || links_[left].next >= count) return;
      const Symbol& right = symbols[links_[left].next];
      if (const std::optional<Merge> merge = merge_of(symbols[left], right)) {
        heap_.push_back({(std::uint64_t{merge->rank} << 32) | left, right.end, merge->result});
        std::push_heap(heap_.begin(), heap_.end());
      }
    };
    links_.resize(count);
    for (std::uint32_t i = 0; i < count; ++i) links_[i] = {i - 1, i + 1};
    for (std::uint32_t i = 0; i < count; ++i) offer(i);

    while (!heap_.empty()) {
      std::pop_heap(heap_.begin(), heap_.end());
      const Candidate best = heap_.back();
      heap_.pop_back();
      const auto left = static_cast<std::uint32_t>(best.order);
      const std::uint32_t right = links_[left].next;
      // Either side has taken part in another merge since this one was offered.
      if (right >= count || symbols[right].end != best.end) continue;

      symbols[left] = {symbols[left].begin, best.end, best.result};
      const std::uint32_t after = links_[right].next;
      links_[left].next = after;
      links_[right].next = count;
      if (after < count) links_[after].previous = left;
      offer(links_[left].previous);
      offer(left);
    }

    std::size_t kept = 0;
    for (std::uint32_t i = 0; i < count; i = links_[i].next) symbols[kept++] = symbols[i];
    symbols.resize(kept);
  }

 private:
  /// An index beyond the symbols means that there is no such neighbour.
  struct Link {
    std::uint32_t previous;
    std::uint32_t next;
  };
  struct Candidate {
    std::uint64_t order;  ///< The rank above the left symbol's index.
    std::uint32_t end;    ///< Where the right symbol ended.
    TokenId result;

    bool operator<(const Candidate& other) const { return order > other.order; }
  };

  std::vector<Link> links_;
  std::vector<Candidate> heap_;
};

}  // namespace keel::text
