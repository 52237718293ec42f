#include "rpc/ggml/hash_cache.h"

#include "base/byte_order.h"
#include "base/hash.h"
#include "keel/base/log.h"

namespace keel::worker::ggml {
namespace {

/// The key is big-endian, so that an entry's name starts with its hash as a hexadecimal number.
std::string key_for_hash(std::uint64_t hash) {
  std::string key(sizeof hash, '\0');
  store(key.data(), hash, std::endian::big);
  return key;
}

/// The text of any IP address fits.
constexpr std::size_t kClientBytes = 48;

std::string key_for_client(std::string_view client, std::uint64_t hash) {
  std::string address(client);
  address.resize(kClientBytes);
  return key_for_hash(hash) + address;
}

}  // namespace

HashCache::HashCache(const std::string& folder, std::uint64_t capacity)
    : capacity_(capacity),
      by_client_(folder + "/ggml-2", sizeof(std::uint64_t) + kClientBytes, capacity),
      shared_(folder + "/ggml-1", sizeof(std::uint64_t), capacity) {}

std::optional<std::string> HashCache::find(std::string_view client, std::uint64_t hash,
                                           std::size_t max_bytes) const {
  std::optional<std::string> bytes = by_client_.get(key_for_client(client, hash), max_bytes);
  if (!bytes) bytes = shared_.get(key_for_hash(hash), max_bytes);
  if (bytes && stable_hash(*bytes) != hash) return std::nullopt;
  return bytes;
}

Status HashCache::put(const std::string& key, std::span<const std::byte> bytes) {
  KEEL_TRY(by_client_.put(key, bytes));
  KEEL_ASSIGN(const std::uint64_t used, by_client_.shrink_to(capacity_));
  return shared_.shrink_to(capacity_ - used).status();
}

void HashCache::add(std::string_view client, std::span<const std::byte> bytes) {
  const std::uint64_t hash = stable_hash({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  const Status added = put(key_for_client(client, hash), bytes);
  if (!added.ok()) log_failure(LogLevel::kWarning, added.within("cannot cache a weight"));
}

}  // namespace keel::worker::ggml
