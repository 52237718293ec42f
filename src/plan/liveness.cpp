#include "plan/liveness.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <queue>
#include <set>
#include <utility>

#include "base/checked.h"

namespace keel::plan {
namespace {

constexpr std::size_t kLargestTotal = std::size_t{1} << 56;

/// Best-fit allocation from an address range that grows at its end.
class Gaps {
 public:
  std::size_t take(std::size_t size) {
    const auto fit = by_size_.lower_bound({size, 0});
    if (fit == by_size_.end()) return std::exchange(end_, end_ + size);
    const auto [gap, offset] = *fit;
    remove(offset, gap);
    if (gap > size) add(offset + size, gap - size);
    return offset;
  }

  void give_back(std::size_t offset, std::size_t size) {
    if (const auto next = by_offset_.find(offset + size); next != by_offset_.end()) {
      size += next->second;
      remove(next->first, next->second);
    }
    if (const auto after = by_offset_.lower_bound(offset); after != by_offset_.begin()) {
      if (const auto [start, gap] = *std::prev(after); start + gap == offset) {
        remove(start, gap);
        offset = start;
        size += gap;
      }
    }
    if (offset + size == end_) {
      end_ = offset;
    } else {
      add(offset, size);
    }
  }

 private:
  void add(std::size_t offset, std::size_t size) {
    by_offset_.emplace(offset, size);
    by_size_.emplace(size, offset);
  }
  void remove(std::size_t offset, std::size_t size) {
    by_offset_.erase(offset);
    by_size_.erase({size, offset});
  }

  std::map<std::size_t, std::size_t> by_offset_;
  std::set<std::pair<std::size_t, std::size_t>> by_size_;
  std::size_t end_ = 0;
};

}  // namespace

Result<ScratchLayout> share_scratch(std::span<const Lifetime> buffers) {
  std::vector<std::size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](auto a, auto b) { return std::pair(buffers[a].first, a) < std::pair(buffers[b].first, b); });
  const auto padded = [&](std::size_t i) {
    return round_up(std::clamp<std::size_t>(buffers[i].bytes, 1, kLargestTotal), kScratchAlignment);
  };
  const auto ends_later = [&](std::size_t a, std::size_t b) { return buffers[a].last > buffers[b].last; };
  std::priority_queue<std::size_t, std::vector<std::size_t>, decltype(ends_later)> live(ends_later);

  ScratchLayout layout{std::vector<std::size_t>(buffers.size())};
  Gaps gaps;
  for (const std::size_t i : order) {
    for (; !live.empty() && buffers[live.top()].last < buffers[i].first; live.pop()) {
      gaps.give_back(layout.offsets[live.top()], padded(live.top()));
    }
    layout.offsets[i] = gaps.take(padded(i));
    layout.bytes = std::max(layout.bytes, layout.offsets[i] + padded(i));
    if (layout.bytes >= kLargestTotal) {
      return Status(StatusCode::kOutOfMemory, "out of memory: the graph needs over 64 PiB of scratch memory");
    }
    live.push(i);
  }
  return layout;
}

}  // namespace keel::plan
