#include "rpc/ggml/hash_cache.h"

#include "base/byte_order.h"
#include "base/hash.h"
#include "keel/base/log.h"

namespace keel::worker::ggml {
namespace {

/// The key is big-endian, so that an entry's name is its hash as a hexadecimal number.
std::string key_for_hash(std::uint64_t hash) {
  std::string key(sizeof hash, '\0');
  store(key.data(), hash, std::endian::big);
  return key;
}

}  // namespace

std::optional<std::string> HashCache::find(std::uint64_t hash, std::size_t max_bytes) const {
  std::optional<std::string> bytes = store_.get(key_for_hash(hash), max_bytes);
  if (bytes && stable_hash(*bytes) != hash) return std::nullopt;
  return bytes;
}

void HashCache::add(std::span<const std::byte> bytes) {
  const std::uint64_t hash = stable_hash({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  const Status added = store_.put(key_for_hash(hash), bytes);
  if (!added.ok()) log_failure(LogLevel::kWarning, added.within("cannot cache a weight"));
}

}  // namespace keel::worker::ggml
