#include "backends/remote/digest_cache.h"

#include "keel/base/log.h"
#include "os/digest.h"
#include "os/files.h"

namespace keel::remote {
namespace {

constexpr std::uint64_t kDigestCacheBytes = std::uint64_t{64} << 20;
constexpr std::size_t kMaxDigestEntryBytes = std::size_t{4} << 20;

Result<std::string> digest_of(std::string_view text) { return sha256(std::as_bytes(std::span(text))); }

}  // namespace

DigestCache::DigestCache(const std::string& folder) {
  if (!folder.empty()) store_.emplace(folder, kSha256Bytes, kDigestCacheBytes);
}

std::string DigestCache::default_folder() { return user_cache_folder("digests/v1"); }

std::optional<std::string> DigestCache::find(const std::string& subject) const {
  const Result<std::string> key = digest_of(subject);
  const std::optional<std::string> entry =
      store_ && key.ok() ? store_->get(*key, kMaxDigestEntryBytes) : std::nullopt;
  if (!entry || entry->size() < kSha256Bytes) return std::nullopt;
  std::string digests = entry->substr(0, entry->size() - kSha256Bytes);
  const Result<std::string> check = digest_of(subject + digests);
  if (!check.ok() || !entry->ends_with(*check)) return std::nullopt;
  return digests;
}

void DigestCache::add(const std::string& subject, const std::string& digests) {
  const auto write = [&]() -> Status {
    KEEL_ASSIGN(const std::string key, digest_of(subject));
    KEEL_ASSIGN(const std::string check, digest_of(subject + digests));
    const std::string entry = digests + check;
    return store_->put(key, std::as_bytes(std::span(entry)));
  };
  if (const Status written = store_ ? write() : Status(); !written.ok())
    log_message(LogLevel::kDebug, written.within("a weight's digests are not kept").message());
}

}  // namespace keel::remote
