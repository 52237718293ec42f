#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "keel/base/status.h"
#include "os/descriptor.h"

namespace keel {

/// The failure that `errno` describes, as "cannot ACTION PATH: reason".
Status file_failure(std::string_view action, const std::string& path);

/// The whole contents of a file, pipe or device. More than `max_bytes` is refused.
Result<std::string> read_file(const std::string& path, std::size_t max_bytes);

/// The first bytes of a regular file. They are fewer if it is shorter, or cannot be read.
std::string read_file_start(const std::string& path, std::size_t bytes);

/// Waits for some bytes, appends them, and returns how many. 0 is the end.
Result<std::size_t> read_some(int descriptor, std::string& bytes, const std::string& path,
                              std::size_t most = SIZE_MAX);

bool is_folder(const std::string& path);

/// The names in a folder, sorted. std::filesystem's iterator ends the process if memory runs out.
Result<std::vector<std::string>> list_folder(const std::string& path);

/// Also makes the folders above it. Those that it makes are for this user alone.
Status make_private_folder(const std::string& path);

/// Takes all rights to a folder from other users. Fails unless this user owns it.
Status restrict_folder(const std::string& path);

/// Makes a file that only this user can read. Fails if there is one of that name.
Status create_private_file(const std::string& path, std::string_view contents);

/// `name` in Keel's part of the user's cache folder; empty if the user has none.
std::string user_cache_folder(std::string_view name);

/// About what a file of this size takes on a disk.
constexpr std::uint64_t disk_bytes_for(std::uint64_t size) { return (size + 4095) / 4096 * 4096; }

struct FileFacts {
  std::uint64_t disk_bytes = 0;
  std::int64_t modified = 0;  ///< In nanoseconds since 1970.
};
/// Nothing unless it is a regular file.
std::optional<FileFacts> file_facts(const std::string& path);
/// Neither of these reports a failure.
void touch_file(const std::string& path);
/// The same for a time in nanoseconds since 1970.
void set_file_time(const std::string& path, std::int64_t time);
void remove_file(const std::string& path);

/// Absolute and without symbolic links, or as given if there is no such file.
std::string real_path(const std::string& path);

/// Writes all of the bytes, or fails with a message that names `path`.
Status write_all(int descriptor, std::span<const std::byte> bytes, const std::string& path);

/// A file that appears under its name complete or not at all. Without `commit`, nothing is left
/// behind and an older file of that name is untouched. A symbolic link is followed, and a pipe or a
/// device is written directly.
class OutputFile {
 public:
  enum class Readers : std::uint8_t { kByUmask, kOwner };

  static Result<OutputFile> create(const std::string& path, Readers readers = Readers::kByUmask);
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
  /// Only gives it its name. For a file whose readers verify it, as a power cut may leave it damaged.
  Status commit_unflushed();

 private:
  OutputFile(Descriptor file, std::string path, std::string temporary_path);

  Descriptor file_;
  std::string path_;
  std::string temporary_path_;  ///< Empty once committed, and when writing directly.
};

}  // namespace keel
