#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "os/disk_store.h"

namespace keel::worker::ggml {

/// Keeps large writes on disk under their FNV-1a hash, which a client then sends in place of the bytes. Any
/// thread may call.
class HashCache {
 public:
  /// The files go into the subfolder for this version of the format.
  HashCache(const std::string& folder, std::uint64_t capacity)
      : store_(folder + "/ggml-1", sizeof(std::uint64_t), capacity) {}

  /// Returns the bytes that have this hash, unless they are damaged or more than `max_bytes`.
  std::optional<std::string> find(std::uint64_t hash, std::size_t max_bytes) const;
  /// A failure is only logged.
  void add(std::span<const std::byte> bytes);

 private:
  DiskStore store_;
};

}  // namespace keel::worker::ggml
