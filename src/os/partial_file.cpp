#include "os/partial_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <cerrno>
#include <cstdio>

#include "base/errors.h"
#include "os/files.h"

namespace keel {

Result<PartialFile> PartialFile::open(const std::string& path) {
  Descriptor file(::open(path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  struct stat facts {};
  if (!file.valid() || fstat(file.get(), &facts) != 0) return file_failure("create", path);
  return PartialFile(std::move(file), path, static_cast<std::uint64_t>(facts.st_size));
}

Status PartialFile::check_room(std::uint64_t final_size) const {
  struct statvfs disk {};
  // Some file systems do not know their size; then the writes find out.
  if (final_size <= size_ || fstatvfs(file_.get(), &disk) != 0 || disk.f_blocks == 0) return {};
  const std::uint64_t free = std::uint64_t{disk.f_bfree} * disk.f_frsize;
  if (final_size - size_ <= free) return {};
  return system_failure(ENOSPC, fmt::format("cannot write {} more to {} with {} free",
                                            format_bytes(final_size - size_), path_, format_bytes(free)));
}

Status PartialFile::append(std::span<const std::byte> bytes) {
  KEEL_TRY(write_all(file_.get(), bytes, path_));
  size_ += bytes.size();
  return {};
}

Status PartialFile::read(std::uint64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pread(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return file_failure("read", path_);
    if (count == 0) return error(StatusCode::kIoError, "{} was truncated while in use", path_);
    bytes = bytes.subspan(static_cast<std::size_t>(count));
    offset += static_cast<std::uint64_t>(count);
  }
  return {};
}

Status PartialFile::clear() {
  if (ftruncate(file_.get(), 0) != 0) return file_failure("write", path_);
  size_ = 0;
  return {};
}

Status PartialFile::commit(const std::string& final_path) {
  if (fsync(file_.get()) != 0 && errno != EINVAL) return file_failure("write", path_);
  if (std::rename(path_.c_str(), final_path.c_str()) != 0) return file_failure("create", final_path);
  return {};
}

void PartialFile::remove() { unlink(path_.c_str()); }

}  // namespace keel
