#include "rpc/worker/swapped_transfer.h"

#include <algorithm>

#include "base/checked.h"
#include "base/errors.h"
#include "tensor/codecs.h"

namespace keel::worker {
namespace {

/// Room for the whole blocks that a transfer touches.
Result<HostBuffer> room_around(const Blocks& at, std::size_t size) {
  const std::size_t block = info(at.dtype).block_bytes;
  if (at.within_block >= block || at.within_block > at.offset) {
    return error(kInvalid, "offset {} cannot be {} bytes into a block of {}", at.offset, at.within_block,
                 info(at.dtype).name);
  }
  return HostBuffer::allocate(round_up(at.within_block + size, block));
}

Status read_in_client_order(Queue& queue, const Blocks& at, const HostBuffer& whole) {
  KEEL_TRY(queue.read(at.tensor, at.offset - at.within_block, whole).wait());
  swap_byte_order(at.dtype, {whole.mutable_data(), whole.size()});
  return {};
}

}  // namespace

Status write_swapped(Queue& queue, const Blocks& at, std::span<const std::byte> bytes) {
  KEEL_ASSIGN(const HostBuffer whole, room_around(at, bytes.size()));
  if (whole.size() != bytes.size()) KEEL_TRY(read_in_client_order(queue, at, whole));
  std::ranges::copy(bytes, whole.mutable_data() + at.within_block);
  swap_byte_order(at.dtype, {whole.mutable_data(), whole.size()});
  return queue.write(at.tensor, at.offset - at.within_block, whole).wait();
}

Status read_swapped(Queue& queue, const Blocks& at, std::span<std::byte> bytes) {
  KEEL_ASSIGN(const HostBuffer whole, room_around(at, bytes.size()));
  KEEL_TRY(read_in_client_order(queue, at, whole));
  std::copy_n(whole.data() + at.within_block, bytes.size(), bytes.data());
  return {};
}

}  // namespace keel::worker
