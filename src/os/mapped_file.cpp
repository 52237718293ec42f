#include "os/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <mutex>

#include "base/checked.h"
#include "base/errors.h"
#include "os/content_check.h"
#include "os/descriptor.h"
#include "os/fault_guard.h"
#include "os/pages.h"

namespace keel {
namespace {

/// No program can set a file's change time. It moves in ticks, of up to 2 seconds where it has no fraction.
std::string identity_of(const struct stat& facts) {
  using namespace std::chrono;
  const nanoseconds changed = seconds(facts.st_ctim.tv_sec) + nanoseconds(facts.st_ctim.tv_nsec);
  const milliseconds tick(facts.st_ctim.tv_nsec == 0 ? 2000 : 20);
  if (system_clock::now().time_since_epoch() < changed + tick) return {};
  return fmt::format("{}:{}:{}:{}.{}:{}", facts.st_dev, facts.st_ino, facts.st_size, facts.st_mtim.tv_sec,
                     facts.st_mtim.tv_nsec, changed.count());
}

}  // namespace

class MappedFile::Mapping final : public HostBuffer::Owner {
 public:
  Mapping(std::string path, Descriptor file, const struct stat& facts)
      : path_(std::move(path)),
        file_(std::move(file)),
        size_(static_cast<std::size_t>(facts.st_size)),
        identity_(identity_of(facts)),
        modified_(nanoseconds_of(facts.st_mtim)),
        changed_(nanoseconds_of(facts.st_ctim)) {}

  ~Mapping() override {
    guard_.disarm();
    if (data_ != nullptr) munmap(data_, size_);
  }

  Status map() {
    if (size_ == 0) return {};
    void* address = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file_.get(), 0);
    if (address == MAP_FAILED) {
      const int cause = errno;
      return system_failure(cause, fmt::format("cannot map {} ({})", path_, format_bytes(size_)));
    }
    data_ = static_cast<std::byte*>(address);
    guard_.arm(bytes());
    return {};
  }

  const std::string& path() const { return path_; }
  const std::string& identity() const { return identity_; }
  std::span<const std::byte> bytes() const { return {data_, size_}; }

  void evict(std::span<const std::byte> part) const noexcept override {
    if (part.empty()) return;
    // Reading one byte can map all of a huge page of the file's cache, also what was evicted before.
    const auto begin = static_cast<std::size_t>(part.data() - data_);
    const std::size_t first = begin - begin % kHugePage;
    madvise(data_ + first, std::min(round_up(begin + part.size(), kHugePage), size_) - first, MADV_DONTNEED);
  }

  Status verify() const {
    struct stat now {};
    if (fstat(file_.get(), &now) != 0) return system_failure(errno, path_);
    if (static_cast<std::size_t>(now.st_size) < size_) {
      return error(StatusCode::kBadData,
                   "{} was truncated from {} to {} bytes while in use. Restore the file and start again.",
                   path_, size_, now.st_size);
    }
    if (!has_same_contents(now)) {
      return error(StatusCode::kBadData,
                   "{} was rewritten while in use. Start again; to replace a file safely, rename the new one "
                   "over it.",
                   path_);
    }
    if (guard_.faulted()) {
      return error(StatusCode::kIoError,
                   "{} was truncated or became unreadable while in use. Check the disk.", path_);
    }
    return {};
  }

  void remember_contents(ChecksumPace pace) const {
    const std::lock_guard lock(mutex_);
    if (!contents_) contents_.emplace(file_.get(), size_, modified_, pace);
  }

 private:
  /// A program that rewrites a file can restore its time of modification, but not its time of change. That
  /// one also moves when the file is renamed or gets another mode, so only the checksum makes it count.
  bool has_same_contents(const struct stat& now) const {
    const std::int64_t modified = nanoseconds_of(now.st_mtim);
    const std::int64_t changed = nanoseconds_of(now.st_ctim);
    const std::lock_guard lock(mutex_);
    if (changed == changed_ && modified == modified_) return is_same_;
    const std::optional<bool> is_same = contents_ ? contents_->is_unchanged() : std::nullopt;
    if (!is_same) return is_same_ && modified == modified_;
    modified_ = modified;
    changed_ = changed;
    return is_same_ = *is_same;
  }

  std::string path_;
  Descriptor file_;
  std::size_t size_;
  std::string identity_;
  std::byte* data_ = nullptr;
  FaultGuard guard_;

  mutable std::mutex mutex_;  ///< Guards the rest.
  mutable std::optional<ContentCheck> contents_;
  // The time stamps at the last comparison of the contents, and its result.
  mutable std::int64_t modified_;
  mutable std::int64_t changed_;
  mutable bool is_same_ = true;
};

Result<MappedFile> MappedFile::open(const std::string& path) noexcept {
  return guarded([&]() -> Result<MappedFile> {
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    struct stat facts {};
    if (!file.valid() || fstat(file.get(), &facts) != 0) {
      const int cause = errno;
      return system_failure(cause, "cannot open " + path);
    }
    if (!S_ISREG(facts.st_mode)) {
      return error(StatusCode::kIoError, "{} is {}, and a regular file is needed", path,
                   S_ISDIR(facts.st_mode) ? "a folder" : "a pipe or a device");
    }
    auto mapping = std::make_shared<Mapping>(path, std::move(file), facts);
    KEEL_TRY(mapping->map());
    return MappedFile(std::move(mapping));
  });
}

const std::string& MappedFile::path() const noexcept { return mapping_->path(); }

HostBuffer MappedFile::buffer() const noexcept { return HostBuffer::wrap(mapping_->bytes(), mapping_); }

Status MappedFile::verify() const noexcept { return mapping_->verify(); }

void MappedFile::remember_contents(ChecksumPace pace) const noexcept { mapping_->remember_contents(pace); }

std::string MappedFile::identity() const { return mapping_->identity(); }

}  // namespace keel
