#include "os/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <memory>

#include "base/errors.h"
#include "os/process.h"

namespace keel {
namespace {

std::string resolve_link(const std::string& path) {
  struct stat facts {};
  const bool is_link = lstat(path.c_str(), &facts) == 0 && S_ISLNK(facts.st_mode);
  return is_link ? real_path(path) : path;
}

}  // namespace

Status file_failure(std::string_view action, const std::string& path) {
  const int cause = errno;
  return system_failure(cause, fmt::format("cannot {} {}", action, path));
}

Result<std::string> read_file(const std::string& path, std::size_t max_bytes) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat facts {};
  if (!file.valid() || fstat(file.get(), &facts) != 0) return file_failure("open", path);
  const auto too_large = [&] {
    return error(StatusCode::kOutOfRange, "{} is larger than the limit of {}", path, format_bytes(max_bytes));
  };
  const std::size_t stated_size = S_ISREG(facts.st_mode) ? static_cast<std::size_t>(facts.st_size) : 0;
  if (stated_size > max_bytes) return too_large();

  std::string contents;
  contents.reserve(stated_size);
  std::array<char, 1 << 15> chunk;
  while (true) {
    const ssize_t count = read(file.get(), chunk.data(), chunk.size());
    if (count == 0) return contents;
    if (count < 0 && errno == EINTR)
      return error(StatusCode::kCancelled, "interrupted while reading {}", path);
    if (count < 0) return file_failure("read", path);
    if (static_cast<std::size_t>(count) > max_bytes - contents.size()) return too_large();
    contents.append(chunk.data(), static_cast<std::size_t>(count));
  }
}

Result<std::size_t> read_some(int descriptor, std::string& bytes, const std::string& path, std::size_t most) {
  std::array<char, 65536> piece;
  ssize_t count = 0;
  do {
    count = read(descriptor, piece.data(), std::min(piece.size(), most));
  } while (count < 0 && errno == EINTR);
  if (count < 0) return file_failure("read", path);
  bytes.append(piece.data(), static_cast<std::size_t>(count));
  return static_cast<std::size_t>(count);
}

bool is_folder(const std::string& path) {
  struct stat facts {};
  return stat(path.c_str(), &facts) == 0 && S_ISDIR(facts.st_mode);
}

Result<std::vector<std::string>> list_folder(const std::string& path) {
  const auto close_folder = [](DIR* opened) { closedir(opened); };
  const std::unique_ptr<DIR, decltype(close_folder)> folder(opendir(path.c_str()));
  if (!folder) return file_failure("list", path);
  std::vector<std::string> names;
  for (errno = 0; const dirent* entry = readdir(folder.get()); errno = 0) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  if (errno != 0) return file_failure("list", path);
  std::sort(names.begin(), names.end());
  return names;
}

Status make_private_folder(const std::string& path) {
  for (std::size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    const std::string part = path.substr(0, end);
    if (is_folder(part) || mkdir(part.c_str(), 0700) == 0) continue;
    if (errno != EEXIST) return file_failure("create", part);
    if (!is_folder(part)) return error(StatusCode::kIoError, "{} is not a folder", part);
  }
  return {};
}

Status restrict_folder(const std::string& path) {
  const Descriptor folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  struct stat facts {};
  if (!folder.valid() || fstat(folder.get(), &facts) != 0) return file_failure("open", path);
  if (facts.st_uid != geteuid()) return error(StatusCode::kIoError, "{} belongs to another user", path);
  return fchmod(folder.get(), 0700) == 0 ? Status() : file_failure("restrict", path);
}

std::string read_file_start(const std::string& path, std::size_t bytes) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  std::string start(bytes, '\0');
  const ssize_t count = file.valid() ? read(file.get(), start.data(), bytes) : 0;
  start.resize(static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
  return start;
}

Status create_private_file(const std::string& path, std::string_view contents) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file.valid()) return file_failure("create", path);
  Status written = write_all(file.get(), std::as_bytes(std::span(contents)), path);
  if (written.ok() && fsync(file.get()) != 0 && errno != EINVAL) written = file_failure("write", path);
  if (!written.ok()) remove_file(path);
  return written;
}

std::string user_cache_folder(std::string_view name) {
  // A relative path is to be ignored, says the XDG specification.
  if (const std::string_view caches = trusted_environment("XDG_CACHE_HOME"); caches.starts_with('/'))
    return fmt::format("{}/keel/{}", caches, name);
  const std::string_view home = trusted_environment("HOME");
  return home.starts_with('/') ? fmt::format("{}/.cache/keel/{}", home, name) : "";
}

std::optional<FileFacts> file_facts(const std::string& path) {
  struct stat facts {};
  if (lstat(path.c_str(), &facts) != 0 || !S_ISREG(facts.st_mode)) return std::nullopt;
  const std::uint64_t modified =
      static_cast<std::uint64_t>(facts.st_mtim.tv_sec) * 1'000'000'000 + facts.st_mtim.tv_nsec;
  return FileFacts{disk_bytes_for(static_cast<std::uint64_t>(facts.st_size)),
                   static_cast<std::int64_t>(modified)};
}

void set_file_time(const std::string& path, std::int64_t time) {
  constexpr std::int64_t kPerSecond = 1'000'000'000;
  const timespec then{time / kPerSecond, time % kPerSecond};
  const timespec both[] = {then, then};
  utimensat(AT_FDCWD, path.c_str(), both, AT_SYMLINK_NOFOLLOW);
}

void touch_file(const std::string& path) { utimensat(AT_FDCWD, path.c_str(), nullptr, 0); }

void remove_file(const std::string& path) { unlink(path.c_str()); }

std::string real_path(const std::string& path) {
  std::array<char, PATH_MAX> resolved{};
  return realpath(path.c_str(), resolved.data()) != nullptr ? resolved.data() : path;
}

Status write_all(int descriptor, std::span<const std::byte> bytes, const std::string& path) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0 && errno == EFAULT) {
      return error(StatusCode::kBadData, "cannot write {}: its source was truncated while in use", path);
    }
    if (count < 0) return file_failure("write", path);
    bytes = bytes.subspan(static_cast<std::size_t>(count));
  }
  return {};
}

OutputFile::OutputFile(Descriptor file, std::string path, std::string temporary_path)
    : file_(std::move(file)), path_(std::move(path)), temporary_path_(std::move(temporary_path)) {}

OutputFile::OutputFile(OutputFile&& other) noexcept
    : file_(std::move(other.file_)),
      path_(std::move(other.path_)),
      temporary_path_(std::exchange(other.temporary_path_, {})) {}

OutputFile::~OutputFile() {
  if (!temporary_path_.empty()) unlink(temporary_path_.c_str());
}

Result<OutputFile> OutputFile::create(const std::string& path, Readers readers) {
  if (struct stat facts{}; stat(path.c_str(), &facts) == 0 && !S_ISREG(facts.st_mode)) {
    Descriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (!file.valid()) return file_failure("write", path);
    return OutputFile(std::move(file), path, {});
  }
  static std::atomic<unsigned> serial = 0;
  std::string target = resolve_link(path);
  while (true) {
    std::string temporary = fmt::format("{}.{}-{}.tmp", target, getpid(), serial++);
    remove_on_signal(temporary);
    Descriptor file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                         readers == Readers::kOwner ? 0600 : 0666));
    if (file.valid()) return OutputFile(std::move(file), std::move(target), std::move(temporary));
    if (errno != EEXIST) return file_failure("create", path);
  }
}

Status OutputFile::reserve(std::uint64_t size) {
  if (temporary_path_.empty() || size == 0) return {};
  if (fallocate(file_.get(), FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(size)) == 0) return {};
  const int cause = errno;
  // Not every file system can reserve; then the writes find out.
  if (cause != ENOSPC && cause != EDQUOT && cause != EFBIG) return {};
  return system_failure(cause, fmt::format("cannot write {} ({})", path_, format_bytes(size)));
}

Status OutputFile::write(std::span<const std::byte> bytes) { return write_all(file_.get(), bytes, path_); }

Status OutputFile::commit() {
  if (temporary_path_.empty()) return {};
  if (fsync(file_.get()) != 0 && errno != EINVAL) return file_failure("write", path_);
  return commit_unflushed();
}

Status OutputFile::commit_unflushed() {
  if (temporary_path_.empty()) return {};
  if (std::rename(temporary_path_.c_str(), path_.c_str()) != 0) return file_failure("create", path_);
  temporary_path_.clear();
  return {};
}

}  // namespace keel
