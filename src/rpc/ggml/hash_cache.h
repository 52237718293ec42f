#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "os/disk_store.h"

namespace keel::worker::ggml {

/// Keeps large writes on disk under their FNV-1a hash, which a client then sends in place of the bytes. That
/// hash is easy to forge, so a client finds only the entries that came from its own address. Any thread may
/// call.
class HashCache {
 public:
  /// Each version of the format has a subfolder. Together they stay within the capacity.
  HashCache(const std::string& folder, std::uint64_t capacity);

  /// Returns the bytes that have this hash, unless they are damaged or more than `max_bytes`. `client` is a
  /// numeric address without a port.
  std::optional<std::string> find(std::string_view client, std::uint64_t hash, std::size_t max_bytes) const;
  /// A failure is only logged.
  void add(std::string_view client, std::span<const std::byte> bytes);

 private:
  Status put(const std::string& key, std::span<const std::byte> bytes);

  std::uint64_t capacity_;
  DiskStore by_client_;  ///< Format 2.
  DiskStore shared_;  ///< Format 1, which names no client. Nothing is added to it, and it is evicted first.
};

}  // namespace keel::worker::ggml
