#include "keel/base/host_buffer.h"

#include <algorithm>
#include <cstring>

#include "base/errors.h"
#include "os/pages.h"

namespace keel {

Result<HostBuffer> HostBuffer::allocate(std::size_t size) noexcept {
  return guarded([&]() -> Result<HostBuffer> {
    Pages pages = allocate_pages(size);
    if (pages.data == nullptr) {
      return error(StatusCode::kOutOfMemory, "out of memory: the system refused {}", format_bytes(size));
    }
    return wrap_writable({pages.data, size}, std::move(pages.owner));
  });
}

Result<HostBuffer> HostBuffer::copy_of(std::span<const std::byte> bytes) noexcept {
  KEEL_ASSIGN(HostBuffer buffer, allocate(bytes.size()));
  std::copy(bytes.begin(), bytes.end(), buffer.mutable_data());
  return buffer;
}

HostBuffer HostBuffer::wrap(std::span<const std::byte> bytes, std::shared_ptr<const Owner> owner) noexcept {
  HostBuffer buffer;
  buffer.owner_ = std::move(owner);
  buffer.data_ = bytes.data();
  buffer.size_ = bytes.size();
  return buffer;
}

HostBuffer HostBuffer::wrap_writable(std::span<std::byte> bytes,
                                     std::shared_ptr<const Owner> owner) noexcept {
  HostBuffer buffer = wrap(bytes, std::move(owner));
  buffer.writable_ = true;
  return buffer;
}

HostBuffer HostBuffer::slice(std::size_t offset, std::size_t length) const noexcept {
  HostBuffer part = *this;
  offset = std::min(offset, size_);
  part.data_ += offset;
  part.size_ = std::min(length, size_ - offset);
  return part;
}

}  // namespace keel
