#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "keel/base/status.h"
#include "os/descriptor.h"

namespace keel {

/// A file that grows under a temporary name. Unlike an OutputFile it outlasts a failure, so that a
/// later process can carry on from its end.
class PartialFile {
 public:
  /// Creates the file if there is none.
  static Result<PartialFile> open(const std::string& path);

  std::uint64_t size() const { return size_; }
  /// Fails if the disk has no room for the file to grow to this size.
  Status check_room(std::uint64_t final_size) const;
  Status append(std::span<const std::byte> bytes);
  /// Fills all of `bytes`.
  Status read(std::uint64_t offset, std::span<std::byte> bytes) const;
  Status clear();
  /// Flushes the file to disk and renames it.
  Status commit(const std::string& final_path);
  void remove();

 private:
  PartialFile(Descriptor file, std::string path, std::uint64_t size)
      : file_(std::move(file)), path_(std::move(path)), size_(size) {}

  Descriptor file_;
  std::string path_;
  std::uint64_t size_;
};

}  // namespace keel
