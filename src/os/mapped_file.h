#pragma once

#include <memory>
#include <string>

#include "keel/base/host_buffer.h"
#include "keel/base/status.h"
#include "os/content_check.h"

namespace keel {

/// A shared handle to a file mapped read-only.
///
/// If the file is cut short while it is mapped, the lost pages read as zeros rather than raising
/// SIGBUS. Whoever uses the bytes must call `verify` before trusting a result made from them.
class MappedFile {
 public:
  /// An empty file gives an empty buffer. Anything but a regular file is refused.
  static Result<MappedFile> open(const std::string& path) noexcept;

  const std::string& path() const noexcept;
  /// The whole file. The buffer and its slices keep the mapping alive.
  HostBuffer buffer() const noexcept;

  /// Fails if the file has been truncated or rewritten since it was opened. It costs one system call, unless
  /// the file's time stamps have moved.
  Status verify() const noexcept;
  /// Takes a checksum, unless that has been asked for before. Once it is done,
  /// `verify` passes a file that was touched, or rewritten with the same bytes.
  void remember_contents(ChecksumPace pace) const noexcept;
  /// Differs for any other file of this machine, and after any change to this one. Empty if the file was so
  /// new when it was opened that a further change might not show in its time stamps.
  std::string identity() const;

 private:
  class Mapping;
  explicit MappedFile(std::shared_ptr<const Mapping> mapping) : mapping_(std::move(mapping)) {}

  std::shared_ptr<const Mapping> mapping_;
};

}  // namespace keel
