#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "cache/cache_layout.h"
#include "os/disk_store.h"
#include "os/mapped_file.h"

namespace keel::engine {

/// Pages and states in a folder, where they outlast the process. docs/cache.md describes the format.
///
/// A *prefix* is a digest that stands for all that comes before a page: the model, the devices, the salt and
/// the earlier tokens. An entry holds one unit of the cache, for some tokens after a prefix. A thread of the
/// tier's own writes the entries, and only one other thread at a time may use the tier.
class DiskTier {
 public:
  struct Entry {
    std::string key;
    CacheKind kind = CacheKind::kFull;
    std::int32_t size = 0;    ///< The number of its tokens.
    std::int32_t common = 0;  ///< How many of them are those that were looked for.
  };

  static Result<std::unique_ptr<DiskTier>> open(const std::string& folder, std::uint64_t capacity);
  DiskTier(const std::string& folder, std::uint64_t capacity);
  DiskTier(const DiskTier&) = delete;
  DiskTier& operator=(const DiskTier&) = delete;
  /// Waits until every entry is written.
  ~DiskTier();

  /// The SHA-256 of a file. It is remembered in the folder, so an unchanged file is read only once.
  Result<std::string> digest_of(const MappedFile& file);

  /// The prefix of a sequence's first page. `identity` must hold all that determines the cached values.
  static Result<std::string> first_prefix(std::string_view identity, std::string_view salt);
  static Result<std::string> next_prefix(std::string_view prefix, std::span<const Token> tokens);
  static Result<std::string> key_of(std::string_view prefix, CacheKind kind, std::span<const Token> tokens);

  /// Learns what other processes have written or evicted. A large folder is listed only now and then.
  void refresh();
  /// The entries after the prefix that start like the tokens.
  Result<std::vector<Entry>> find(std::string_view prefix, std::span<const Token> tokens);
  /// The entry's values, if it is whole and has this many bytes of them. A damaged entry is not found again.
  Result<std::optional<HostBuffer>> load(const Entry& entry, std::size_t bytes);

  /// Marks an entry as used at a time, in nanoseconds since 1970. Returns whether it is there.
  bool renew(const std::string& key, std::int64_t time) const { return store_.touch(key, time); }
  bool is_writing(const std::string& key);
  /// Whether the entries that wait to be written are few enough to add another.
  bool has_room();
  void wait_for_room();
  /// A buffer for an entry. The caller fills its last `bytes` with the values, and passes it to `save`.
  static Result<HostBuffer> allocate(std::span<const Token> tokens, std::size_t bytes);
  void save(std::string key, HostBuffer entry, std::int64_t time);

 private:
  struct Unwritten {
    std::string key;
    HostBuffer entry;
    std::int64_t time = 0;
  };
  /// An entry's tokens, once they have been read. A damaged entry has none.
  using Tokens = std::optional<std::vector<Token>>;

  Result<std::vector<Token>> read_tokens(const std::string& key) const;
  void write_all();
  Status write(const Unwritten& next);

  DiskStore store_;
  std::chrono::steady_clock::time_point next_listing_;
  std::mutex mutex_;  ///< Guards the rest.
  std::map<std::string, Tokens, std::less<>> index_;
  std::condition_variable changed_;
  std::deque<Unwritten> unwritten_;
  std::size_t unwritten_bytes_ = 0;
  bool is_closing_ = false;
  std::thread writer_;
};

}  // namespace keel::engine
