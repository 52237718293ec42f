#pragma once

#include <cstddef>
#include <memory>

#include "keel/base/host_buffer.h"

namespace keel {

inline constexpr std::size_t kHugePage = std::size_t{2} << 20;

struct Pages {
  std::byte* data = nullptr;  ///< Null if the system refused.
  std::shared_ptr<const HostBuffer::Owner> owner;
};

/// Zeroed, 64-byte aligned memory, on huge pages where the system allows: streaming weights through
/// small pages loses bandwidth to TLB misses.
Pages allocate_pages(std::size_t size);

/// Sets bytes of a writable HostBuffer to zero, and gives the whole pages among them back to the system.
void zero_pages(std::span<std::byte> bytes);

/// Asks the system to read the pages of a mapped file that hold these bytes. It does not wait.
void prefetch_pages(std::span<const std::byte> bytes);

std::size_t page_size();

}  // namespace keel
