#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "keel/base/status.h"

namespace keel::wire {

/// A folder of small files, each named by a key of kDigestBytes in hexadecimal. The least recently used go
/// when it is full. A file appears whole or not at all, unless the power fails, so its reader must verify it.
///
/// Threads and processes may share it. Each further process can overfill it by a sixteenth.
class BlobStore {
 public:
  BlobStore(std::string folder, std::uint64_t capacity) : folder_(std::move(folder)), capacity_(capacity) {}

  /// Makes the folder, and brings it within the capacity. `put` does that too.
  Status prepare();

  std::optional<std::string> get(std::string_view key) const;
  /// Replaces any older entry. One that is larger than the whole store is dropped.
  Status put(std::string_view key, std::span<const std::byte> bytes);
  void remove(std::string_view key) const;

 private:
  std::string path_of(std::string_view key) const;
  /// Counts the folder anew, and evicts until there is room for `wanted` bytes and some more.
  Status make_room(std::uint64_t wanted);

  std::string folder_;
  std::uint64_t capacity_;
  std::mutex writing_;
  std::uint64_t room_ = 0;  ///< What may be added before the folder is counted again.
};

}  // namespace keel::wire
