#pragma once

#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/errors.h"

namespace keel {

/// Finds out why a thread has just failed to start: the system gives one error for both of its limits.
Status thread_failure() noexcept;

/// Fails unless this many more threads can run at once, with this much memory to spare. It is for a library
/// that hangs or aborts if it cannot have them.
Status check_room_for_threads(int count, std::size_t spare_bytes);

/// Starts a thread, whose body must not throw.
template <class Body>
Result<std::thread> start_thread(Body body) {
  try {
    return std::thread(std::move(body));
  } catch (const std::system_error&) {
    return thread_failure();
  }
}

/// Calls `body`, which must not throw, on all the items at once, and waits. The first needs no thread.
template <class Item, class Body>
Status run_together(const std::vector<Item>& items, const Body& body) {
  std::vector<std::thread> threads(items.size());
  Status started = guarded([&]() -> Status {
    for (std::size_t i = 1; i < items.size(); ++i) {
      KEEL_ASSIGN(threads[i], start_thread([&, i] { body(items[i]); }));
    }
    return {};
  });
  if (started.ok() && !items.empty()) body(items.front());
  for (std::thread& thread : threads) {
    if (thread.joinable()) thread.join();
  }
  return started;
}

}  // namespace keel
