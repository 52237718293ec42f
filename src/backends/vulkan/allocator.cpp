// The allocator's implementation.

#include <algorithm>
#include <cstdlib>
#include <new>

#include "base/checked.h"

namespace keel::vulkan {
namespace {

/// The library does not check its own allocations.
void* allocate_or_throw(std::size_t size, std::size_t alignment) {
  alignment = std::max(alignment, sizeof(void*));
  void* memory = std::aligned_alloc(alignment, round_up(size + 1, alignment));
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

}  // namespace
}  // namespace keel::vulkan

#define VMA_SYSTEM_ALIGNED_MALLOC(size, alignment) keel::vulkan::allocate_or_throw(size, alignment)
#define VMA_SYSTEM_ALIGNED_FREE(memory) std::free(memory)
#define VMA_ASSERT(condition) static_cast<void>(0)
#define VMA_IMPLEMENTATION
#include "backends/vulkan/allocator.h"
