#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "keel/base/status.h"

namespace keel {

/// A shared handle to bytes in host memory. Copies and slices keep the bytes alive, so a queue can hold a
/// buffer that it still needs after the caller has dropped its own handle.
class HostBuffer {
 public:
  /// The object that keeps a buffer's bytes alive, such as an allocation or a mapped file.
  class Owner {
   public:
    virtual ~Owner() = default;
    /// A hint that the bytes will not be read soon. They must stay readable.
    virtual void evict(std::span<const std::byte> /*bytes*/) const noexcept {}
  };

  HostBuffer() = default;
  HostBuffer(const HostBuffer&) = default;
  HostBuffer& operator=(const HostBuffer&) = default;
  /// Leaves `other` empty.
  HostBuffer(HostBuffer&& other) noexcept { *this = std::move(other); }
  HostBuffer& operator=(HostBuffer&& other) noexcept {
    owner_ = std::exchange(other.owner_, nullptr);
    data_ = std::exchange(other.data_, nullptr);
    size_ = std::exchange(other.size_, 0);
    writable_ = std::exchange(other.writable_, false);
    return *this;
  }

  /// Allocates a writable, zeroed, 64-byte aligned buffer. A large buffer takes physical memory only where it
  /// is touched.
  static Result<HostBuffer> allocate(std::size_t size) noexcept;
  static Result<HostBuffer> copy_of(std::span<const std::byte> bytes) noexcept;
  /// Wraps bytes that `owner` keeps alive in a read-only buffer, without copying them.
  static HostBuffer wrap(std::span<const std::byte> bytes, std::shared_ptr<const Owner> owner) noexcept;
  /// As `wrap`, but the buffer is writable.
  static HostBuffer wrap_writable(std::span<std::byte> bytes, std::shared_ptr<const Owner> owner) noexcept;

  std::size_t size() const noexcept { return size_; }
  const std::byte* data() const noexcept { return data_; }
  std::span<const std::byte> bytes() const noexcept { return {data_, size_}; }

  bool writable() const noexcept { return writable_; }
  /// Returns null if the buffer is read-only.
  std::byte* mutable_data() const noexcept { return writable_ ? const_cast<std::byte*>(data_) : nullptr; }

  /// Returns the part of the buffer that lies inside [offset, offset + length). It shares the bytes.
  HostBuffer slice(std::size_t offset, std::size_t length) const noexcept;

  /// Lets the pages of a mapped file leave this process's resident set. They stay readable.
  void evict() const noexcept {
    if (owner_) owner_->evict(bytes());
  }

 private:
  std::shared_ptr<const Owner> owner_;
  const std::byte* data_ = nullptr;
  std::size_t size_ = 0;
  bool writable_ = false;
};

}  // namespace keel
