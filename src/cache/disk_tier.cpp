#include "cache/disk_tier.h"

#include <cstring>

#include "base/byte_order.h"
#include "base/errors.h"
#include "keel/base/log.h"
#include "os/digest.h"
#include "os/files.h"
#include "os/threads.h"

namespace keel::engine {
namespace {

constexpr std::string_view kVersion = "v1";
constexpr std::size_t kPrefixBytes = 24;
/// The prefix, the kind, and the prefix that the entry's tokens lead to.
constexpr std::size_t kKeyBytes = 2 * kPrefixBytes + 1;
/// In the place of a kind, it marks the digest of a model's file.
constexpr char kFileDigest = 0x7F;

/// An entry starts with a checksum, its number of tokens, and room for a page of tokens.
constexpr std::size_t kTokensAt = kSha256Bytes + sizeof(std::int32_t);
constexpr std::size_t kHeadBytes = kTokensAt + kPageSlots * sizeof(Token);

constexpr std::size_t kMostUnwrittenBytes = std::size_t{512} << 20;

std::span<const std::byte> bytes_in(std::string_view text) { return std::as_bytes(std::span(text)); }

Result<std::string> digest(std::string_view first, std::span<const std::byte> second) {
  KEEL_ASSIGN(Hasher hasher, Hasher::start(Hasher::Algorithm::kSha256));
  KEEL_TRY(hasher.update(bytes_in(first)));
  KEEL_TRY(hasher.update(second));
  return hasher.finish();
}

Result<std::string> prefix_of(std::string_view first, std::span<const std::byte> second) {
  KEEL_ASSIGN(const std::string whole, digest(first, second));
  return whole.substr(0, kPrefixBytes);
}

struct OwnedText final : HostBuffer::Owner {
  std::string text;
};

}  // namespace

DiskTier::DiskTier(const std::string& folder, std::uint64_t capacity) : store_(folder, kKeyBytes, capacity) {}

Result<std::unique_ptr<DiskTier>> DiskTier::open(const std::string& folder, std::uint64_t capacity) {
  KEEL_TRY(Hasher::available());
  const std::string own = fmt::format("{}/{}", folder, kVersion);
  KEEL_TRY(make_private_folder(own));
  KEEL_TRY(restrict_folder(own));
  auto tier = std::make_unique<DiskTier>(own, capacity);
  KEEL_TRY(tier->store_.prepare());
  KEEL_ASSIGN(tier->writer_, start_thread([self = tier.get()] { self->write_all(); }));
  return tier;
}

DiskTier::~DiskTier() {
  {
    const std::lock_guard lock(mutex_);
    is_closing_ = true;
  }
  changed_.notify_all();
  if (writer_.joinable()) writer_.join();
}

Result<std::string> DiskTier::digest_of(const MappedFile& file) {
  constexpr std::size_t kPiece = std::size_t{16} << 20;
  KEEL_ASSIGN(std::string key, prefix_of(file.identity(), {}));
  key.resize(kKeyBytes, kFileDigest);
  const std::string known = store_.get(key, 2 * kSha256Bytes).value_or("");
  if (known.size() == 2 * kSha256Bytes && !file.identity().empty()) {
    KEEL_ASSIGN(const std::string checksum, digest(key, bytes_in(known).subspan(kSha256Bytes)));
    if (known.starts_with(checksum)) return known.substr(kSha256Bytes);
  }

  KEEL_ASSIGN(Hasher hasher, Hasher::start(Hasher::Algorithm::kSha256));
  for (std::size_t at = 0; at < file.buffer().size(); at += kPiece) {
    const HostBuffer piece = file.buffer().slice(at, kPiece);
    KEEL_TRY(hasher.update(piece.bytes()));
    piece.evict();
  }
  KEEL_TRY(file.verify());
  KEEL_ASSIGN(std::string contents, hasher.finish());
  KEEL_ASSIGN(const std::string checksum, digest(key, bytes_in(contents)));
  // If this fails, the next start reads the file again.
  if (!file.identity().empty()) static_cast<void>(store_.put(key, bytes_in(checksum + contents)));
  return contents;
}

Result<std::string> DiskTier::first_prefix(std::string_view identity, std::string_view salt) {
  KEEL_ASSIGN(const std::string model, prefix_of(identity, {}));
  return prefix_of(model, bytes_in(salt));
}

Result<std::string> DiskTier::next_prefix(std::string_view prefix, std::span<const Token> tokens) {
  return prefix_of(prefix, std::as_bytes(tokens));
}

Result<std::string> DiskTier::key_of(std::string_view prefix, CacheKind kind, std::span<const Token> tokens) {
  KEEL_ASSIGN(const std::string next, next_prefix(prefix, tokens));
  return std::string(prefix) + static_cast<char>(kind) + next;
}

void DiskTier::refresh() {
  constexpr int kPausePerListing = 100;
  constexpr std::chrono::milliseconds kNegligible{1};
  const auto start = std::chrono::steady_clock::now();
  if (start < next_listing_) return;
  const std::lock_guard lock(mutex_);
  decltype(index_) listed;
  const Result<std::vector<std::string>> keys = store_.keys();
  for (const std::string& key : keys.ok() ? std::span(*keys) : std::span<const std::string>()) {
    const auto known = index_.find(key);
    listed.emplace(key, known != index_.end() ? std::exchange(known->second, {}) : Tokens());
  }
  index_ = std::move(listed);
  const auto spent = std::chrono::steady_clock::now() - start;
  next_listing_ = start + kPausePerListing * (spent - kNegligible);
}

Result<std::vector<Token>> DiskTier::read_tokens(const std::string& key) const {
  const auto kind = static_cast<unsigned char>(key[kPrefixBytes]);
  const std::string head = store_.peek(key, kHeadBytes);
  if (kind >= models::kCacheKinds.size() || head.size() != kHeadBytes) return std::vector<Token>();
  std::vector<Token> tokens(
      std::min<std::uint32_t>(keel::load<std::uint32_t>(&head[kSha256Bytes]), kPageSlots));
  std::copy_n(&head[kTokensAt], tokens.size() * sizeof(Token), reinterpret_cast<char*>(tokens.data()));
  KEEL_ASSIGN(const std::string expected,
              key_of(key.substr(0, kPrefixBytes), static_cast<CacheKind>(kind), tokens));
  return key == expected ? tokens : std::vector<Token>();
}

Result<std::vector<DiskTier::Entry>> DiskTier::find(std::string_view prefix, std::span<const Token> tokens) {
  const std::lock_guard lock(mutex_);
  std::vector<Entry> found;
  for (auto place = index_.lower_bound(prefix); place != index_.end() && place->first.starts_with(prefix);
       ++place) {
    auto& [key, own] = *place;
    if (!own) {
      KEEL_ASSIGN(own, read_tokens(key));
    }
    const auto common = static_cast<std::int32_t>(std::ranges::mismatch(*own, tokens).in1 - own->begin());
    if (common > 0)
      found.push_back(
          {key, static_cast<CacheKind>(key[kPrefixBytes]), static_cast<std::int32_t>(own->size()), common});
  }
  return found;
}

Result<std::optional<HostBuffer>> DiskTier::load(const Entry& entry, std::size_t bytes) {
  const auto owner = std::make_shared<OwnedText>();
  owner->text = store_.get(entry.key, kHeadBytes + bytes).value_or("");
  const std::span<const std::byte> all = bytes_in(owner->text);
  if (all.size() == kHeadBytes + bytes) {
    KEEL_ASSIGN(const std::string checksum, digest(entry.key, all.subspan(kSha256Bytes)));
    if (owner->text.starts_with(checksum))
      return std::optional(HostBuffer::wrap(all.subspan(kHeadBytes), owner));
  }
  store_.remove(entry.key);
  next_listing_ = {};  // If it was evicted, others probably were too.
  const std::lock_guard lock(mutex_);
  index_[entry.key].emplace();
  return std::optional<HostBuffer>();
}

bool DiskTier::is_writing(const std::string& key) {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(unwritten_, [&](const auto& each) { return each.key == key; });
}

bool DiskTier::has_room() {
  const std::lock_guard lock(mutex_);
  return unwritten_bytes_ < kMostUnwrittenBytes;
}

void DiskTier::wait_for_room() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return unwritten_bytes_ < kMostUnwrittenBytes; });
}

Result<HostBuffer> DiskTier::allocate(std::span<const Token> tokens, std::size_t bytes) {
  KEEL_ASSIGN(HostBuffer entry, HostBuffer::allocate(kHeadBytes + bytes));
  store(entry.mutable_data() + kSha256Bytes, static_cast<std::int32_t>(tokens.size()));
  std::memcpy(entry.mutable_data() + kTokensAt, tokens.data(), tokens.size_bytes());
  return entry;
}

void DiskTier::save(std::string key, HostBuffer entry, std::int64_t time) {
  const std::lock_guard lock(mutex_);
  unwritten_bytes_ += unwritten_.emplace_back(Unwritten{std::move(key), std::move(entry), time}).entry.size();
  changed_.notify_all();
}

/// The checksum covers the key, so an entry under another name is damaged too.
Status DiskTier::write(const Unwritten& next) {
  const auto& [key, entry, time] = next;
  KEEL_ASSIGN(const std::string checksum, digest(key, entry.bytes().subspan(kSha256Bytes)));
  std::ranges::copy(bytes_in(checksum), entry.mutable_data());
  KEEL_TRY(store_.put(key, entry.bytes()));
  if (!store_.touch(key, time)) return {};
  const std::lock_guard lock(mutex_);
  index_[key].reset();
  return {};
}

void DiskTier::write_all() {
  bool has_warned = false;
  for (std::unique_lock lock(mutex_);;) {
    changed_.wait(lock, [&] { return is_closing_ || !unwritten_.empty(); });
    if (unwritten_.empty()) return;
    const Unwritten& next = unwritten_.front();  // Appending does not move it.
    lock.unlock();
    const Status written = guarded([&] { return write(next); });
    if (!written.ok() && !has_warned)
      log_failure(LogLevel::kWarning, written.within("a prompt is not cached on disk"));
    has_warned = !written.ok();
    lock.lock();
    unwritten_bytes_ -= next.entry.size();
    unwritten_.pop_front();
    changed_.notify_all();
  }
}

}  // namespace keel::engine
