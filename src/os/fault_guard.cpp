#include "os/fault_guard.h"

#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <mutex>

#include "os/pages.h"

namespace keel {

/// An entry of a list that the signal handler walks without locks, so entries are reused and never
/// freed. One with a null `begin` is free.
struct GuardedRange {
  std::atomic<const std::byte*> begin = nullptr;
  std::atomic<std::size_t> size = 0;
  std::atomic<bool> faulted = false;
  GuardedRange* next = nullptr;
};

namespace {

std::atomic<GuardedRange*> ranges = nullptr;
struct sigaction previous_action;
std::size_t page_bytes;

bool replace_with_zeros(std::uintptr_t address) {
  for (GuardedRange* range = ranges; range != nullptr; range = range->next) {
    const std::byte* begin = range->begin;
    const std::size_t size = range->size;
    const std::size_t offset = address - reinterpret_cast<std::uintptr_t>(begin);
    if (begin == nullptr || offset >= size || begin != range->begin) continue;
    range->faulted = true;
    // All that follows a cut is gone too, and one mapping for it saves a signal per page.
    const std::size_t page = offset - offset % page_bytes;
    return mmap(const_cast<std::byte*>(begin) + page, size - page, PROT_READ,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
  }
  return false;
}

void on_bus_error(int signal, siginfo_t* info, void* context) {
  const int saved_errno = errno;
  const bool is_fault = info->si_code > 0;  // As opposed to a signal that someone sent.
  const bool mended = is_fault && replace_with_zeros(reinterpret_cast<std::uintptr_t>(info->si_addr));
  errno = saved_errno;
  if (mended) return;
  if ((previous_action.sa_flags & SA_SIGINFO) != 0) {
    previous_action.sa_sigaction(signal, info, context);
  } else if (previous_action.sa_handler != SIG_DFL && previous_action.sa_handler != SIG_IGN) {
    previous_action.sa_handler(signal);
  } else if (is_fault || previous_action.sa_handler == SIG_DFL) {
    sigaction(SIGBUS, &previous_action, nullptr);
    raise(signal);
  }
}

void install_handler() {
  page_bytes = page_size();
  struct sigaction action {};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGBUS, &action, &previous_action);
}

}  // namespace

void FaultGuard::arm(std::span<const std::byte> mapping) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  GuardedRange* range = ranges;
  const bool is_first = range == nullptr;
  while (range != nullptr && range->begin != nullptr) range = range->next;
  if (range == nullptr) {
    range = new GuardedRange{.next = ranges};
    ranges = range;
  }
  if (is_first) install_handler();
  range->faulted = false;
  range->size = mapping.size();
  range->begin = mapping.data();
  range_ = range;
}

void FaultGuard::disarm() noexcept {
  if (range_ != nullptr) range_->begin = nullptr;
  range_ = nullptr;
}

bool FaultGuard::faulted() const noexcept { return range_ != nullptr && range_->faulted; }

}  // namespace keel
