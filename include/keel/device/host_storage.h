#pragma once

#include <memory>

#include "keel/device/backend.h"

// What backends in host memory share. Like a backend's own functions, these may throw std::bad_alloc.

namespace keel::backend {

/// Storage in host memory. This class keeps canonical bytes; a subclass may lay them out otherwise.
class HostStorage : public Storage {
 public:
  /// Keeps a weight's read-only contents, such as a mapped file, until they are first written. Honours
  /// `shares_contents`.
  static Result<std::unique_ptr<HostStorage>> create(const StorageRequest& request);
  explicit HostStorage(HostBuffer buffer) : buffer_(std::move(buffer)) {}

  /// Valid until the next `make_writable`, so a program asks anew in each run.
  std::byte* data() const { return const_cast<std::byte*>(buffer_.data()); }
  /// Call before changing the bytes.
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
  /// With the name, the description and the host's memory filled in.
  static DeviceInfo describe(std::string name, std::string description);

  Status write(Region destination, std::span<const std::byte> bytes) final;
  Status read(Region source, std::span<std::byte> bytes) final;
  Status copy(Region source, Region destination, std::size_t size) final;
};

/// For a driver with one device: fails unless the spec has index 0 and only known options.
Status check_sole_device(const DeviceSpec& spec, std::span<const std::string_view> known_options);

}  // namespace keel::backend
