#include "os/memory_probes.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>

#include "base/checked.h"
#include "base/errors.h"
#include "base/strings.h"
#include "os/files.h"
#include "os/pages.h"

#ifdef __SANITIZE_ADDRESS__
extern "C" std::size_t __sanitizer_get_current_allocated_bytes();
#endif

namespace keel {
namespace {

struct FencedMapping final : HostBuffer::Owner {
  explicit FencedMapping(std::size_t bytes)
      : size(bytes), start(mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {}
  ~FencedMapping() override {
    if (start != MAP_FAILED) munmap(start, size);
  }
  std::size_t size;
  void* start;
};

/// The positions of /proc/self/statm's fields.
enum class Usage : std::uint8_t { kResident = 1, kData = 5 };

Result<std::uint64_t> usage(Usage field) {
  KEEL_ASSIGN(const std::string text, read_file("/proc/self/statm", 4096));
  const auto pages = parse_number<std::uint64_t>(split(text, ' ').at(static_cast<std::size_t>(field)));
  if (!pages) return error(StatusCode::kBadData, "cannot understand /proc/self/statm");
  return *pages * page_size();
}

}  // namespace

Result<HostBuffer> fenced_copy(std::span<const std::byte> bytes, Fence fence) {
  const std::size_t usable = round_up(bytes.size(), page_size());
  auto mapping = std::make_shared<FencedMapping>(usable + 2 * page_size());
  if (mapping->start == MAP_FAILED) return system_failure(errno, "cannot map a buffer");
  std::byte* pages = static_cast<std::byte*>(mapping->start) + page_size();
  std::byte* copy = fence == Fence::kBefore ? pages : pages + usable - bytes.size();
  if (mprotect(pages, usable, PROT_READ | PROT_WRITE) != 0)
    return system_failure(errno, "cannot map a buffer");
  std::copy(bytes.begin(), bytes.end(), copy);
  if (mprotect(pages, usable, PROT_READ) != 0) return system_failure(errno, "cannot protect a buffer");
  return HostBuffer::wrap({copy, bytes.size()}, std::move(mapping));
}

Result<std::uint64_t> resident_bytes() {
#ifdef __SANITIZE_ADDRESS__
  return __sanitizer_get_current_allocated_bytes();  // The sanitizer keeps freed memory resident.
#else
  return usage(Usage::kResident);
#endif
}

Status with_little_memory(std::uint64_t headroom, const std::function<Status()>& body) {
  KEEL_ASSIGN(const std::uint64_t used, usage(Usage::kData));
  rlimit before{};
  getrlimit(RLIMIT_DATA, &before);
  const rlimit tight{std::min<rlim_t>(used + headroom, before.rlim_cur), before.rlim_max};
  if (setrlimit(RLIMIT_DATA, &tight) != 0) return system_failure(errno, "cannot limit memory");
  Status outcome = guarded(body);
  setrlimit(RLIMIT_DATA, &before);
  return outcome;
}

}  // namespace keel
