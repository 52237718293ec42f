#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include "keel/base/status.h"

// A timeline of the whole process, in the JSON trace format that Perfetto opens. Any thread may add to it.

namespace keel::trace {

inline std::atomic<bool> is_recording = false;
inline bool enabled() { return is_recording.load(std::memory_order_relaxed); }

/// The file appears when `finish` succeeds.
Status start(const std::string& path);
/// Reports the first failure since `start`. Does nothing without one.
Status finish();

/// In nanoseconds.
std::int64_t now();

/// A row of the timeline, whose slices must not overlap. 0 is none.
using Track = std::uint32_t;
Track add_track(std::string_view device, std::string_view role) noexcept;

struct Slice {
  Track track = 0;
  std::string_view category;
  std::string_view name;
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::uint64_t bytes = 0;  ///< Shown unless 0.
};
void add(const Slice& slice) noexcept;

}  // namespace keel::trace
