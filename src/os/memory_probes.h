#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "keel/base/host_buffer.h"

// Instruments for checking how other code treats memory.

namespace keel {

enum class Fence : std::uint8_t { kBefore, kAfter };

/// A read-only copy with a page directly before or after it. Touching that page raises SIGSEGV, as does
/// writing to the copy.
Result<HostBuffer> fenced_copy(std::span<const std::byte> bytes, Fence fence);

/// The bytes that this process has in RAM.
Result<std::uint64_t> resident_bytes();

/// Calls `body` while the system refuses the whole process more than `headroom` of further writable memory.
Status with_little_memory(std::uint64_t headroom, const std::function<Status()>& body);

}  // namespace keel
