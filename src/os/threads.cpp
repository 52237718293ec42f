#include "os/threads.h"

#include <pthread.h>
#include <sys/mman.h>

#include <mutex>

namespace keel {
namespace {

bool can_map(std::size_t bytes) {
  void* start =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return start != MAP_FAILED && munmap(start, bytes) == 0;
}

std::size_t stack_bytes() {
  pthread_attr_t attributes;
  std::size_t size = 0;
  pthread_attr_init(&attributes);
  pthread_attr_getstacksize(&attributes, &size);
  pthread_attr_destroy(&attributes);
  return size;
}

}  // namespace

Status thread_failure() noexcept {
  constexpr std::size_t kGuardBytes = std::size_t{1} << 20;
  if (!can_map(stack_bytes() + kGuardBytes))
    return {StatusCode::kOutOfMemory,
            "out of memory for a thread's stack. Raise ulimit -v and -d, or use fewer threads."};
  return {StatusCode::kOutOfMemory,
          "there is memory for another thread, but the limit on processes is reached. Raise ulimit -u or the "
          "container's limit, or use fewer threads."};
}

Status check_room_for_threads(int count, std::size_t spare_bytes) {
  std::vector<std::thread> threads(static_cast<std::size_t>(count));
  std::mutex gate;
  gate.lock();
  Status outcome = guarded([&]() -> Status {
    for (std::thread& thread : threads) {
      KEEL_ASSIGN(thread, start_thread([&gate] { const std::lock_guard lock(gate); }));
    }
    return can_map(spare_bytes) ? Status()
                                : Status(StatusCode::kOutOfMemory, "out of memory. Raise ulimit -v and -d.");
  });
  gate.unlock();
  for (std::thread& thread : threads) {
    if (thread.joinable()) thread.join();
  }
  return outcome;
}

}  // namespace keel
