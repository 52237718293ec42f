#pragma once

#include <optional>
#include <string>

#include "os/disk_store.h"

namespace keel::remote {

/// Keeps the digests of a weight's pieces between runs, so that a model is hashed only once. An entry holds
/// the digests, followed by a SHA-256 of the subject and the digests. After any failure, the caller hashes
/// again.
class DigestCache {
 public:
  /// An empty name disables the cache.
  explicit DigestCache(const std::string& folder);
  static std::string default_folder();

  /// `subject` identifies the weight's bytes and how they were cut into pieces.
  std::optional<std::string> find(const std::string& subject) const;
  void add(const std::string& subject, const std::string& digests);

 private:
  std::optional<DiskStore> store_;
};

}  // namespace keel::remote
