#pragma once

#include <cstddef>
#include <span>

#include "keel/device/device.h"

// Writes and reads for a client of the other byte order. They wait for the queue.

namespace keel::worker {

/// A position in a tensor whose bytes there are blocks of `dtype`, as the client claims.
struct Blocks {
  const Tensor& tensor;
  std::size_t offset;
  DType dtype;
  std::size_t within_block;
};

/// The rest of a block that is only partly covered keeps its value.
Status write_swapped(Queue& queue, const Blocks& at, std::span<const std::byte> bytes);
Status read_swapped(Queue& queue, const Blocks& at, std::span<std::byte> bytes);

}  // namespace keel::worker
