#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "keel/base/status.h"

namespace keel {

/// A cache on disk: a folder with one file for each key, named by the key in hexadecimal. When the folder is
/// full, the least recently used entries are evicted. Files with other names are neither counted nor removed.
/// Only the user can read the entries.
///
/// An entry appears whole or not at all. It is not flushed, though, so a power cut can damage it, and the
/// caller must verify what it reads.
///
/// Threads and processes may share a store. Each further process can overfill it by a sixteenth.
class DiskStore {
 public:
  /// Every key is `key_bytes` long, and `capacity` counts bytes on the disk. Does not touch the disk yet.
  DiskStore(std::string folder, std::size_t key_bytes, std::uint64_t capacity)
      : folder_(std::move(folder)), name_length_(2 * key_bytes), capacity_(capacity) {}

  /// Creates the folder, and evicts until it is within the capacity. `put` also does that when it needs to.
  Status prepare();

  /// Evicts until the entries take no more than `bytes`, and returns what they then take.
  Result<std::uint64_t> shrink_to(std::uint64_t bytes);

  /// Returns the entry and marks it as used. Returns nothing if it is missing, unreadable or larger than
  /// `max_bytes`.
  std::optional<std::string> get(std::string_view key, std::size_t max_bytes) const;
  /// The first bytes of an entry, or fewer. This does not mark it as used.
  std::string peek(std::string_view key, std::size_t bytes) const;
  /// Marks an entry as last used at this time, in nanoseconds since 1970. Returns whether it exists.
  bool touch(std::string_view key, std::int64_t time) const;
  /// The keys of all entries, sorted.
  Result<std::vector<std::string>> keys() const;
  /// Adds or replaces an entry. An entry that is larger than the capacity is not stored, which is no failure.
  Status put(std::string_view key, std::span<const std::byte> bytes);
  void remove(std::string_view key) const;

 private:
  std::string path_of(std::string_view key) const;
  /// Whether a file's name is that of an entry, or of the temporary file for one.
  bool starts_with_key(std::string_view name) const;
  /// If the entries take more than `limit`, evicts down to `goal`. Returns what they then take.
  Result<std::uint64_t> evict(std::uint64_t limit, std::uint64_t goal);
  /// Measures the folder. If `wanted` bytes do not fit, evicts until they do and a sixteenth of the capacity
  /// is free, so that the folder is not listed for every entry.
  Status make_room(std::uint64_t wanted);

  std::string folder_;
  std::size_t name_length_;
  std::uint64_t capacity_;
  std::mutex writing_;
  std::uint64_t room_ = 0;  ///< The bytes that may be added before the folder is measured again.
};

}  // namespace keel
