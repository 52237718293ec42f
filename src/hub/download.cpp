#include "hub/download.h"

#include <algorithm>
#include <array>
#include <vector>

#include "base/errors.h"
#include "base/strings.h"
#include "keel/base/log.h"
#include "os/digest.h"
#include "os/file_lock.h"
#include "os/partial_file.h"

namespace keel::hub {
namespace {

/// A GGUF names its architecture within the first length, and its tensors' types within the second.
constexpr std::array<std::uint64_t, 2> kPrefixBytes = {1 << 16, 1 << 24};
constexpr std::size_t kChecksumChunkBytes = 1 << 20;
constexpr Seconds kLockRetryDelay{0.05};

/// The hub's ETag is a SHA-256 for a file in Git LFS, and Git's SHA-1 of the blob for other files. Another
/// server's ETag may be no checksum at all.
std::optional<Hasher::Algorithm> algorithm_of(std::string_view etag) {
  if (etag.find_first_not_of("0123456789abcdefABCDEF") != std::string_view::npos) return std::nullopt;
  if (etag.size() == 64) return Hasher::Algorithm::kSha256;
  if (etag.size() == 40) return Hasher::Algorithm::kSha1;
  return std::nullopt;
}

/// Downloads one file into its blob in the cache. The caller holds the blob's lock.
class BlobDownload {
 public:
  BlobDownload(Client& client, Reporter& reporter, const std::string& name, const RemoteFile& remote,
               PartialFile partial)
      : client_(client), reporter_(reporter), name_(name), remote_(remote), partial_(std::move(partial)) {}

  Status run(const PrefixCheck& check, const std::string& blob_path) {
    KEEL_TRY(Hasher::available().within("cannot verify a download"));
    if (partial_.size() > remote_.size) KEEL_TRY(partial_.clear());
    const bool resumed = partial_.size() > 0;
    Status status = complete(check);
    if (rejected_ && resumed) {  // What an earlier run left may be at fault.
      KEEL_TRY(partial_.clear());
      status = complete(check);
    }
    if (status.ok()) return partial_.commit(blob_path);
    if (rejected_ || partial_.size() == 0) partial_.remove();
    return status;
  }

 private:
  Status complete(const PrefixCheck& check) {
    rejected_ = false;
    reporter_.begin("downloading " + name_, partial_.size(), remote_.size);
    if (check) KEEL_TRY(inspect_start(check));
    KEEL_TRY(partial_.check_room(remote_.size));
    KEEL_TRY(extend_to(remote_.size));
    return verify();
  }

  Status extend_to(std::uint64_t size) {
    return client_.read(remote_, partial_.size(), size, [&](std::string_view piece) {
      KEEL_TRY(partial_.append(std::as_bytes(std::span(piece))));
      return reporter_.advance(partial_.size());
    });
  }

  Status inspect_start(const PrefixCheck& check) {
    for (const std::uint64_t length : kPrefixBytes) {
      std::vector<std::byte> prefix(std::min(length, remote_.size));
      KEEL_TRY(extend_to(prefix.size()));
      KEEL_TRY(partial_.read(0, prefix));
      KEEL_TRY(judge(check(prefix)));
    }
    return {};
  }

  /// Reads the file back, so that what is checked is what is on disk.
  Status verify() {
    const std::optional<Hasher::Algorithm> algorithm = algorithm_of(remote_.etag);
    if (!algorithm) {
      log_message(LogLevel::kWarning,
                  fmt::format("the server has no checksum for {}; only its size is checked", name_));
      return {};
    }
    KEEL_ASSIGN(Hasher hasher, Hasher::start(*algorithm));
    if (algorithm == Hasher::Algorithm::kSha1) {
      const std::string git_header = fmt::format("blob {}{}", remote_.size, '\0');
      KEEL_TRY(hasher.update(std::as_bytes(std::span(git_header))));
    }
    reporter_.begin("verifying " + name_, 0, remote_.size);
    std::vector<std::byte> buffer(std::min<std::uint64_t>(kChecksumChunkBytes, remote_.size));
    for (std::uint64_t done = 0; done < remote_.size;) {
      const auto chunk = std::span(buffer).first(std::min<std::uint64_t>(buffer.size(), remote_.size - done));
      KEEL_TRY(partial_.read(done, chunk));
      KEEL_TRY(hasher.update(chunk));
      done += chunk.size();
      KEEL_TRY(reporter_.advance(done));
    }
    KEEL_ASSIGN(const std::string digest, hasher.finish());
    const std::string actual = to_hex(digest);
    if (actual == ascii_lower(remote_.etag)) return {};
    return judge(error(StatusCode::kBadData,
                       "the download is corrupt: its checksum is {}, not {}. It was deleted; try again.",
                       actual, remote_.etag));
  }

  /// Passes on a verdict on the bytes themselves, as opposed to a failure to get them.
  Status judge(Status verdict) {
    rejected_ = !verdict.ok();
    return verdict;
  }

  Client& client_;
  Reporter& reporter_;
  const std::string& name_;
  const RemoteFile& remote_;
  PartialFile partial_;
  bool rejected_ = false;
};

Result<Descriptor> wait_for_lock(const std::string& path, Reporter& reporter) {
  while (true) {
    KEEL_ASSIGN(Descriptor lock, try_lock_file(path));
    if (lock.valid()) return lock;
    KEEL_TRY(reporter.sleep(kLockRetryDelay));
  }
}

}  // namespace

Status Downloader::download(const std::string& name, const PrefixCheck& check) {
  return cache_.has(commit_, name) ? Status() : add_to_snapshot(name, check).within(name);
}

Status Downloader::add_to_snapshot(const std::string& name, const PrefixCheck& check) {
  reporter_.begin("looking up " + name);
  KEEL_ASSIGN(const RemoteFile remote, client_.locate(commit_, name));
  KEEL_TRY(cache_.prepare());
  reporter_.begin("waiting for another download of " + name);
  KEEL_ASSIGN(const Descriptor lock, wait_for_lock(cache_.lock_path(remote.etag), reporter_));
  if (cache_.has(commit_, name)) return {};
  if (!cache_.has_blob(remote)) {
    const std::string blob = cache_.blob_path(remote.etag);
    KEEL_ASSIGN(PartialFile partial, PartialFile::open(blob + ".incomplete"));
    KEEL_TRY(BlobDownload(client_, reporter_, name, remote, std::move(partial)).run(check, blob));
  }
  return cache_.link(commit_, name, remote.etag);
}

}  // namespace keel::hub
