#include "rpc/worker/weight_cache.h"

#include "base/errors.h"
#include "base/strings.h"
#include "keel/base/log.h"
#include "os/digest.h"
#include "rpc/wire/limits.h"

namespace keel::worker {

std::optional<std::string> WeightCache::find(std::string_view digest) const {
  std::optional<std::string> piece = store_.get(digest, wire::kMaxPayloadBytes);
  if (!piece) return piece;
  const Result<std::string> actual = sha256(std::as_bytes(std::span(*piece)));
  if (actual.ok() && *actual == digest) return piece;
  log_message(LogLevel::kWarning, fmt::format("removing the damaged cache entry {}", to_hex(digest)));
  store_.remove(digest);
  return std::nullopt;
}

void WeightCache::add(std::span<const std::byte> piece) {
  constexpr std::chrono::minutes kPause{5};
  if (Clock::now() < paused_until_.load()) return;
  const Status stored = guarded([&]() -> Status {
    KEEL_ASSIGN(const std::string digest, sha256(piece));
    return store_.put(digest, piece);
  });
  if (stored.ok()) return;
  paused_until_ = Clock::now() + kPause;
  log_message(LogLevel::kWarning,
              fmt::format("caching is off for {} minutes: {}", kPause.count(), stored.message()));
}

Status WeightCache::preload(const TensorType& type, const HostBuffer& bytes) {
  const std::size_t size = wire::piece_bytes(type);
  for (std::size_t offset = 0; offset < bytes.size(); offset += size) {
    // A copy, so that the name fits the contents even if the file changes meanwhile.
    KEEL_ASSIGN(const HostBuffer piece, HostBuffer::copy_of(bytes.slice(offset, size).bytes()));
    bytes.slice(offset, size).evict();
    KEEL_ASSIGN(const std::string digest, sha256(piece.bytes()));
    if (!find(digest)) KEEL_TRY(store_.put(digest, piece.bytes()));
  }
  return {};
}

}  // namespace keel::worker
