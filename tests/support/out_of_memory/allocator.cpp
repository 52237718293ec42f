#include "allocator.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <new>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming, performance-no-int-to-ptr)
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): these are the C library's names.

#ifdef KEEL_SANITIZED  // This file is compiled without the sanitizer, and so without its macros.
#define REAL(name) __interceptor_##name
#else
#define REAL(name) __libc_##name
#endif

extern "C" {
void* REAL(malloc)(std::size_t size);
void* REAL(calloc)(std::size_t count, std::size_t size);
void* REAL(realloc)(void* block, std::size_t size);
void* REAL(memalign)(std::size_t alignment, std::size_t size);
void REAL(free)(void* block);
extern const char __executable_start, etext;  // The linker defines them.
}

namespace {

std::atomic<bool> counting, lasting, spares_libraries;
std::atomic<std::int64_t> requests, doomed, blocks, mapped_pages, threads;
std::array<void*, 64> stack;
int stack_depth;
/// What a thread asks for before its body starts is the sanitizer's, which aborts if refused.
thread_local bool started;

struct Start {
  void* (*body)(void*);
  void* argument;
};

void* run_body(void* block) {
  const Start start = *static_cast<Start*>(block);
  REAL(free)(block);
  started = true;
  return start.body(start.argument);
}

bool refuses(bool is_own_new = false) {
  if (!counting || !started || (spares_libraries && !is_own_new)) return false;
  const std::int64_t number = ++requests;
  if (doomed == 0 || number < doomed || (number > doomed && !lasting)) return false;
  if (number == doomed) stack_depth = backtrace(stack.data(), stack.size());
  errno = ENOMEM;
  return true;
}

void* counted(void* block) {
  if (block != nullptr) ++blocks;
  return block;
}

std::int64_t pages_in(std::size_t size) {
  const auto page = static_cast<std::size_t>(getpagesize());
  return static_cast<std::int64_t>((size + page - 1) / page);
}

void* or_throw(void* block) { return block != nullptr ? block : throw std::bad_alloc(); }

void throw_if_refused(const void* caller) {
  if (spares_libraries && refuses(caller >= &__executable_start && caller < &etext)) throw std::bad_alloc();
}

template <class Function>
Function* next_definition(Function& /*own*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

extern "C" {

void* malloc(std::size_t size) noexcept { return refuses() ? nullptr : counted(REAL(malloc)(size)); }

void* calloc(std::size_t count, std::size_t size) noexcept {
  return refuses() ? nullptr : counted(REAL(calloc)(count, size));
}

void* realloc(void* block, std::size_t size) noexcept {
  if (block == nullptr) return malloc(size);
  if (size == 0) --blocks;
  return size > 0 && refuses() ? nullptr : REAL(realloc)(block, size);
}

void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  return refuses() ? nullptr : counted(REAL(memalign)(alignment, size));
}

int posix_memalign(void** result, std::size_t alignment, std::size_t size) noexcept {
  void* block = aligned_alloc(alignment, size);
  if (block == nullptr) return ENOMEM;
  *result = block;
  return 0;
}

void free(void* block) noexcept {
  if (block != nullptr) --blocks;
  REAL(free)(block);
}

void* mmap(void* address, std::size_t size, int protection, int flags, int file, off_t offset) noexcept {
  if (refuses()) return MAP_FAILED;
  void* mapped = reinterpret_cast<void*>(syscall(SYS_mmap, address, size, protection, flags, file, offset));
  if (mapped != MAP_FAILED && (flags & MAP_FIXED) == 0) mapped_pages += pages_in(size);
  return mapped;
}

int munmap(void* address, std::size_t size) noexcept {
  const auto outcome = static_cast<int>(syscall(SYS_munmap, address, size));
  if (outcome == 0) mapped_pages -= pages_in(size);
  return outcome;
}

int pthread_create(pthread_t* thread, const pthread_attr_t* wanted, void* (*body)(void*),
                   void* argument) noexcept {
  static const auto kCreate = next_definition(pthread_create, "pthread_create");
  auto* start = refuses() ? nullptr : static_cast<Start*>(REAL(malloc)(sizeof(Start)));
  if (start == nullptr) return EAGAIN;
  *start = {body, argument};
  // glibc keeps up to 40 MiB of old stacks, each with a heap block. A larger one is freed when it is joined.
  pthread_attr_t large;
  pthread_attr_init(&large);
  pthread_attr_setstacksize(&large, std::size_t{41} << 20);
  const int failure = kCreate(thread, wanted != nullptr ? wanted : &large, run_body, start);
  pthread_attr_destroy(&large);
  if (failure == 0) ++threads;
  if (failure != 0) REAL(free)(start);
  return failure;
}

int pthread_join(pthread_t thread, void** result) {
  static const auto kJoin = next_definition(pthread_join, "pthread_join");
  --threads;
  return kJoin(thread, result);
}

}  // extern "C"

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming, performance-no-int-to-ptr)

// A sanitizer's operator new does not go through malloc, so every form is replaced.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are operators' names.
#define REPLACE(allocate, release)                                                               \
  void* allocate(std::size_t size) {                                                             \
    throw_if_refused(__builtin_return_address(0));                                               \
    return or_throw(malloc(size));                                                               \
  }                                                                                              \
  void* allocate(std::size_t size, const std::nothrow_t&) noexcept { return malloc(size); }      \
  void* allocate(std::size_t size, std::align_val_t alignment) {                                 \
    return or_throw(aligned_alloc(static_cast<std::size_t>(alignment), size));                   \
  }                                                                                              \
  void* allocate(std::size_t size, std::align_val_t alignment, const std::nothrow_t&) noexcept { \
    return aligned_alloc(static_cast<std::size_t>(alignment), size);                             \
  }                                                                                              \
  void release(void* block) noexcept { free(block); }                                            \
  void release(void* block, std::size_t) noexcept { free(block); }                               \
  void release(void* block, std::align_val_t) noexcept { free(block); }                          \
  void release(void* block, std::size_t, std::align_val_t) noexcept { free(block); }
// NOLINTEND(bugprone-macro-parentheses)

REPLACE(operator new, operator delete)
REPLACE(operator new[], operator delete[])

namespace keel::test {

void refuse_request(std::int64_t number, Shortage shortage) {
  backtrace(stack.data(), 1);  // Its first call loads a library.
  started = true;
  stack_depth = 0;
  requests = 0;
  doomed = number;
  lasting = shortage == Shortage::kFromThenOn;
  counting = true;
}

void spare_libraries() { spares_libraries = true; }

std::int64_t stop_refusing() {
  counting = false;
  return requests;
}

std::string refused_stack() {
  std::string names;
  for (int frame = 0; frame < stack_depth; ++frame) {
    Dl_info place{};
    if (dladdr(stack[frame], &place) == 0 || place.dli_sname == nullptr) continue;
    if (std::string_view(place.dli_sname).starts_with("_ZN7testing")) break;
    names.append(place.dli_sname).append("\n");
  }
  return names;
}

Usage usage() {
  constexpr int kMostDescriptors = 32;  // New ones take the lowest free numbers.
  std::int64_t descriptors = 0;
  for (int number = 0; number < kMostDescriptors; ++number)
    descriptors += fcntl(number, F_GETFD) >= 0 ? 1 : 0;
  return {blocks, mapped_pages, threads, descriptors};
}

}  // namespace keel::test

#ifdef KEEL_SANITIZED
/// LeakSanitizer would ignore the dynamic loader's blocks if this file did not replace malloc.
extern "C" const char* __lsan_default_suppressions() {
  return "leak:ld-linux";
}  // NOLINT: its name is given.
#endif
