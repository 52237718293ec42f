#include "keel/device/array.h"

#include <algorithm>

#include "base/errors.h"

namespace keel {
namespace {

constexpr std::size_t kStagingBytes = std::size_t{8} << 20;

Status check_size(const Tensor& tensor, std::size_t host_bytes) {
  if (host_bytes == tensor.bytes()) return {};
  return error(StatusCode::kInvalidArgument, "the array has {} bytes, but the host's span has {}",
               tensor.bytes(), host_bytes);
}

/// Calls `take(offset, piece)` for each piece of the array, through a buffer of bounded size.
template <class Take>
Status read_in_pieces(const Array& array, Take take) {
  const std::size_t size = array.tensor().bytes();
  KEEL_ASSIGN(Queue queue, array.device().make_queue(QueueStart::kOnWait));
  KEEL_ASSIGN(const HostBuffer staging, HostBuffer::allocate(std::min(size, kStagingBytes)));
  std::size_t offset = 0;
  do {
    const HostBuffer piece = staging.slice(0, size - offset);
    KEEL_TRY(queue.read(array.tensor(), offset, piece).wait());
    KEEL_TRY(take(offset, piece));
    offset += piece.size();
  } while (offset < size);
  return {};
}

}  // namespace

Result<Array> Array::zeros(const Device& device, const TensorType& type) noexcept {
  KEEL_ASSIGN(Tensor tensor, device.allocate({.type = type}));
  return Array(device, std::move(tensor));
}

Result<Array> Array::from_host(const Device& device, const TensorType& type,
                               std::span<const std::byte> bytes) noexcept {
  KEEL_ASSIGN(Array array, zeros(device, type));
  KEEL_TRY(array.copy_from(bytes));
  return array;
}

Result<Array> Array::copy_to(const Device& device) const noexcept {
  KEEL_ASSIGN(Array array, zeros(device, type()));
  KEEL_TRY(array.copy_from(*this));
  return array;
}

Status Array::copy_from(const Array& source) const noexcept {
  return guarded([&]() -> Status {
    if (source.type() != type()) {
      return error(StatusCode::kInvalidArgument, "cannot copy {} into {}", to_string(source.type()),
                   to_string(type()));
    }
    KEEL_ASSIGN(Queue queue, device_.make_queue(QueueStart::kOnWait));
    if (source.device_ == device_) return queue.copy(source.tensor_, tensor_).wait();
    return read_in_pieces(source, [&](std::size_t offset, const HostBuffer& piece) {
      return queue.write(tensor_, offset, piece).wait();
    });
  });
}

Status Array::copy_from(std::span<const std::byte> bytes) const noexcept {
  KEEL_TRY(check_size(tensor_, bytes.size()));
  KEEL_ASSIGN(Queue queue, device_.make_queue(QueueStart::kOnWait));
  // The caller's bytes need no owner: the write has finished before they can go.
  return queue.write(tensor_, 0, HostBuffer::wrap(bytes, nullptr)).wait();
}

Status Array::to_host(std::span<std::byte> bytes) const noexcept {
  KEEL_TRY(check_size(tensor_, bytes.size()));
  return read_in_pieces(*this, [&](std::size_t offset, const HostBuffer& piece) {
    std::copy_n(piece.data(), piece.size(), bytes.data() + offset);
    return Status();
  });
}

}  // namespace keel
