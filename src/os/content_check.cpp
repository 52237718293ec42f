#include "os/content_check.h"

#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <thread>

namespace keel {
namespace {

constexpr std::uint64_t kReadAtOnceBytes = std::uint64_t{16} << 20;  // It takes a few milliseconds.
constexpr std::chrono::milliseconds kGentleWork(2);
constexpr std::chrono::milliseconds kGentleRest(50);

}  // namespace

ContentCheck::ContentCheck(int descriptor, std::uint64_t size, std::int64_t modified,
                           ChecksumPace pace) noexcept
    : descriptor_(descriptor), size_(size) {
  if (pace == ChecksumPace::kNow || size <= kReadAtOnceBytes) {
    original_ = first_checksum(modified, false);
    return;
  }
  try {
    pending_ = std::async(std::launch::async, [this, modified, pace] {
      const sched_param none{};
      pthread_setschedparam(pthread_self(), SCHED_IDLE, &none);
      return first_checksum(modified, pace == ChecksumPace::kGentle);
    });
  } catch (const std::exception&) {
    return;  // Without a checksum, every new time stamp counts as a change.
  }
}

ContentCheck::~ContentCheck() {
  is_cancelled_ = true;
  if (pending_.valid()) pending_.wait();
}

std::optional<std::uint64_t> ContentCheck::checksum(bool is_gentle) const noexcept {
  using Clock = std::chrono::steady_clock;
  Clock::time_point rested = Clock::now();
  std::array<char, std::size_t{32} << 10> buffer;
  std::uint64_t sum = 0;
  for (std::uint64_t at = 0; at < size_; at += buffer.size()) {
    const auto count = static_cast<std::size_t>(std::min<std::uint64_t>(buffer.size(), size_ - at));
    if (is_cancelled_ ||
        pread(descriptor_, buffer.data(), count, static_cast<off_t>(at)) != static_cast<ssize_t>(count))
      return std::nullopt;
    sum = sum * 0x100000001B3 + std::hash<std::string_view>()({buffer.data(), count});
    if (is_gentle && Clock::now() - rested >= kGentleWork) {
      std::this_thread::sleep_for(kGentleRest);
      rested = Clock::now();
    }
  }
  return sum;
}

std::optional<std::uint64_t> ContentCheck::first_checksum(std::int64_t modified,
                                                          bool is_gentle) const noexcept {
  const std::optional<std::uint64_t> sum = checksum(is_gentle);
  struct stat after {};
  if (fstat(descriptor_, &after) != 0 || nanoseconds_of(after.st_mtim) != modified) return std::nullopt;
  return sum;
}

std::optional<bool> ContentCheck::is_unchanged() {
  if (pending_.valid() && pending_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    original_ = pending_.get();
  const std::optional<std::uint64_t> now = original_ ? checksum(false) : std::nullopt;
  return now ? std::optional(now == original_) : std::nullopt;
}

}  // namespace keel
