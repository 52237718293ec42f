#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "keel/base/status.h"

namespace keel::worker::ggml {

/// Large writes, in files that are named by their FNV-1a hash. For any thread. It is a cache, so a failure is
/// only logged.
class HashCache {
 public:
  HashCache(const std::string& folder, std::uint64_t capacity)
      : folder_(folder + "/ggml-1"), capacity_(capacity) {}

  /// Bytes that have this hash, unless they are more than `most_bytes`.
  std::optional<std::string> find(std::uint64_t hash, std::size_t most_bytes) const;
  /// Removes the least recently used entries to make room.
  void add(std::span<const std::byte> bytes);

 private:
  std::string path_of(std::uint64_t hash) const;
  Status make_room(std::uint64_t bytes) const;

  std::string folder_;
  std::uint64_t capacity_;
  std::mutex adding_;
};

}  // namespace keel::worker::ggml
