#pragma once

#include <memory>

#include "keel/device/backend.h"

// Helpers for backends that work in host memory. Like a backend's own functions, they may throw
// std::bad_alloc.

namespace keel::backend {

/// Storage in host memory. This class holds canonical bytes; a subclass may use another layout.
class HostStorage : public Storage {
 public:
  /// Creates the storage for a request. It uses a weight's read-only contents, such as a mapped file, in
  /// place until they are first written. It honours `shares_contents`.
  static Result<std::unique_ptr<HostStorage>> create(const StorageRequest& request);
  explicit HostStorage(HostBuffer buffer) : buffer_(std::move(buffer)) {}

  /// The address is valid only until the next `make_writable`, so a program must ask for it in each run.
  std::byte* data() const { return const_cast<std::byte*>(buffer_.data()); }
  /// Call this before changing the bytes. It copies read-only contents to writable memory.
  Status make_writable();

  virtual Status write(std::size_t offset, std::span<const std::byte> bytes);
  virtual Status read(std::size_t offset, std::span<std::byte> bytes) const;

 private:
  HostBuffer buffer_;
};

inline HostStorage& host_storage(Region region) { return static_cast<HostStorage&>(*region.storage); }

/// A blocking device whose storages are all HostStorage.
class HostDevice : public BlockingDevice {
 public:
  /// Returns a DeviceInfo with this name and description, and with the host's memory filled in.
  static DeviceInfo describe(std::string name, std::string description);

  Status write(Region destination, std::span<const std::byte> bytes) final;
  Status read(Region source, std::span<std::byte> bytes) final;
  Status copy(Region source, Region destination, std::size_t size) final;
};

/// Validates a spec for a driver that has one device: the index must be 0, and every option must be known.
Status check_sole_device(const DeviceSpec& spec, std::span<const std::string_view> known_options);

}  // namespace keel::backend
