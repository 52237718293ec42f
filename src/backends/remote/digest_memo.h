#pragma once

#include <optional>
#include <string>

#include "os/disk_store.h"

namespace keel::remote {

/// Remembers the digests of a weight's pieces between runs, so that a model is hashed only once. An entry is
/// the digests, and then a SHA-256 of its subject and them. Any failure only means hashing again.
class DigestMemo {
 public:
  /// An empty folder remembers nothing.
  explicit DigestMemo(const std::string& folder);
  static std::string default_folder();

  /// `subject` stands for the bytes and for how they were cut.
  std::optional<std::string> recall(const std::string& subject) const;
  void remember(const std::string& subject, const std::string& digests);

 private:
  std::optional<DiskStore> store_;
};

}  // namespace keel::remote
