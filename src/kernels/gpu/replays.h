#pragma once

#include <bit>
#include <list>
#include <span>
#include <vector>

#include "kernels/gpu/launch_list.h"

// For backends that record the launches of a run once, and then replay them. A run's Fault then lies after
// the launch list's own workspace, so that a recording is the same on any queue.

namespace keel::gpu {

/// It holds the Fault, and then a word for each of the first extents.
inline constexpr std::size_t kFaultRoom = 64;
inline constexpr std::size_t kFirstLiveWord = sizeof(Fault) / sizeof(U32);

/// How the kernels learn an extent's live size.
enum class ExtentUse : std::uint8_t { kNone, kOnDevice, kInLaunches };

/// A page table grows as its sequences do. This makes the kernels read its size on the device, from word
/// kFirstLiveWord + the extent's number, so that one recording serves all sizes.
std::vector<ExtentUse> sort_extents(LaunchList& launch_list, std::size_t extents);

/// The recordings of one program. Beyond its capacity, the one that has been unused for longest is dropped.
template <class Recording>
class Replays {
 public:
  Replays() = default;
  /// With `by_magnitude`, a recording serves only the page tables whose sizes have the same number of bits.
  Replays(LaunchList& launch_list, std::size_t extents, bool by_magnitude)
      : uses_(sort_extents(launch_list, extents)), by_magnitude_(by_magnitude) {}

  ExtentUse use_of(std::size_t extent) const { return uses_[extent]; }

  /// Null if there is none for this workspace and these sizes.
  Recording* find(U64 workspace, std::span<const std::int64_t> live) {
    for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
      bool suits = entry->workspace == workspace;
      for (std::size_t i = 0; i < live.size(); ++i)
        suits = suits && are_alike(uses_[i], entry->live[i], live[i]);
      if (!suits) continue;
      entries_.splice(entries_.begin(), entries_, entry);
      return &entry->recording;
    }
    return nullptr;
  }

  Recording* add(U64 workspace, std::span<const std::int64_t> live, Recording recording) {
    entries_.push_front({workspace, {live.begin(), live.end()}, std::move(recording)});
    if (entries_.size() > kCapacity) entries_.pop_back();
    return &entries_.front().recording;
  }

 private:
  /// Enough for each batch of up to kBatchUses tokens, with all its logits or with one row.
  static constexpr std::size_t kCapacity = 2 * std::size_t{kBatchUses};

  bool are_alike(ExtentUse use, U64 one, U64 other) const {
    if (use == ExtentUse::kInLaunches) return one == other;
    return use == ExtentUse::kNone || !by_magnitude_ || std::bit_width(one) == std::bit_width(other);
  }

  struct Entry {
    U64 workspace;
    std::vector<std::int64_t> live;
    Recording recording;
  };

  std::vector<ExtentUse> uses_;
  bool by_magnitude_ = false;
  std::list<Entry> entries_;
};

}  // namespace keel::gpu
