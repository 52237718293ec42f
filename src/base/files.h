#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.h"
#include "keel/base/status.h"

namespace keel {

/// The failure that `errno` describes, as "cannot ACTION PATH: reason".
Status file_failure(std::string_view action, const std::string& path);

/// The whole contents of a file, pipe or device. More than `max_bytes` is refused.
Result<std::string> read_file(const std::string& path, std::size_t max_bytes);

bool is_folder(const std::string& path);

/// The names in a folder, sorted. std::filesystem's iterator ends the process if memory runs out.
Result<std::vector<std::string>> list_folder(const std::string& path);

/// Absolute and without symbolic links, or as given if there is no such file.
std::string real_path(const std::string& path);

/// Writes all of the bytes, or fails with a message that names `path`.
Status write_all(int descriptor, std::span<const std::byte> bytes, const std::string& path);

/// A file that appears under its name complete or not at all. Without `commit`, nothing is left
/// behind and an older file of that name is untouched. A symbolic link is followed, and a pipe or a
/// device is written directly.
class OutputFile {
 public:
  static Result<OutputFile> create(const std::string& path);
  OutputFile(OutputFile&& other) noexcept;
  OutputFile& operator=(OutputFile&&) = delete;
  ~OutputFile();

  /// Claims disk space for a file of this size, so that a full disk is found before the work is done.
  Status reserve(std::uint64_t size);
  /// Appends, unbuffered.
  Status write(std::span<const std::byte> bytes);
  Status write(std::string_view text) { return write(std::as_bytes(std::span(text))); }
  /// Flushes the file to disk and gives it its name.
  Status commit();

 private:
  OutputFile(Descriptor file, std::string path, std::string temporary_path);

  Descriptor file_;
  std::string path_;
  std::string temporary_path_;  ///< Empty once committed, and when writing directly.
};

}  // namespace keel
