#pragma once

#include <atomic>
#include <cstdint>
#include <ctime>
#include <future>
#include <optional>

namespace keel {

inline std::int64_t nanoseconds_of(const timespec& time) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000 +
                                   static_cast<std::uint64_t>(time.tv_nsec));
}

/// How a file is read for its first checksum.
enum class ChecksumPace : std::uint8_t {
  kNow,         ///< The caller waits.
  kBackground,  ///< A thread of the lowest priority reads a large file, so that it delays nothing.
  kGentle,      ///< That thread also leaves the disk idle most of the time.
};

/// Remembers a checksum of an open file, to tell later whether a new time stamp came with new bytes.
/// Only one thread at a time may use this object.
class ContentCheck {
 public:
  /// The descriptor must outlive this object. The checksum counts only if the file still has the time stamp
  /// `modified` when it has been read.
  ContentCheck(int descriptor, std::uint64_t size, std::int64_t modified, ChecksumPace pace) noexcept;
  ~ContentCheck();
  ContentCheck(const ContentCheck&) = delete;
  ContentCheck& operator=(const ContentCheck&) = delete;

  /// Reads the whole file again. Returns nothing if there is no checksum yet, or if this reading fails.
  std::optional<bool> is_unchanged();

 private:
  std::optional<std::uint64_t> checksum(bool is_gentle) const noexcept;
  std::optional<std::uint64_t> first_checksum(std::int64_t modified, bool is_gentle) const noexcept;

  int descriptor_;
  std::uint64_t size_;
  std::atomic<bool> is_cancelled_ = false;
  std::future<std::optional<std::uint64_t>> pending_;
  std::optional<std::uint64_t> original_;
};

}  // namespace keel
