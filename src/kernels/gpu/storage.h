#pragma once

#include "keel/device/backend.h"
#include "kernels/gpu/panels.h"

namespace keel::gpu {

/// Gives a new storage its contents, and waits. `clear` starts a command on the queue that zeroes it.
template <class Clear>
Status fill_storage(backend::Queue& queue, backend::Storage& storage, const StorageRequest& request,
                    Clear clear) {
  constexpr std::size_t kPiece = std::size_t{16} << 20;  // Bounds how much is resident twice.
  if (request.contents.size() != buffer_bytes(request)) {
    KEEL_TRY(clear());
    KEEL_TRY(queue.finish_oldest());
  }
  for (std::size_t offset = 0; offset < request.contents.size(); offset += kPiece) {
    const HostBuffer piece = request.contents.slice(offset, kPiece);
    KEEL_TRY(queue.write({&storage, offset}, piece.bytes()));
    KEEL_TRY(queue.finish_oldest());
    piece.evict();
  }
  return {};
}

}  // namespace keel::gpu
