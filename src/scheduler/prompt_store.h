#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <set>

#include "cache/disk_tier.h"
#include "runtime/decoder.h"

namespace keel::engine {

/// Moves the pages and the checkpoints of sequences between a decoder's cache and the disk tier. Except for
/// `open`, every call needs the decoder's devices.
class PromptStore {
 public:
  /// The entries that take a sequence to a later position.
  struct Restoration {
    struct Page {
      std::optional<DiskTier::Entry> full;
      std::optional<DiskTier::Entry> window;
    };
    std::int32_t first_depth = 0;
    std::vector<Page> pages;  ///< From that depth on.
    std::optional<DiskTier::Entry> state;
    std::int32_t position = 0;
  };

  /// One sequence, and how much of it is on the disk.
  struct Cursor {
    std::int32_t sequence = 0;
    std::vector<std::string> prefixes;  ///< Of its pages, as far as they have been needed.
    std::int64_t start_time = 0;        ///< In nanoseconds since 1970.
    /// It has computed the tokens from here on. Entries for those are replaced, as they may have been
    /// damaged.
    std::int32_t reused = 0;
    std::set<std::string> saved;  ///< Keys.
    std::int32_t saved_pages = 0;
    std::int32_t saved_checkpoint = 0;  ///< The position of the last.
  };

  enum class Restored : std::uint8_t {
    kPartly,
    kWhole,
    kDamaged,  ///< An entry was missing or damaged, and is gone now. The sequence must resume anew.
  };

  static Result<std::unique_ptr<PromptStore>> open(Decoder& decoder);
  PromptStore(Decoder& decoder, std::unique_ptr<DiskTier> disk) : decoder_(decoder), disk_(std::move(disk)) {}

  /// The devices may have changed. Earlier cursors must not be used again.
  void forget_devices() { identity_.clear(); }
  Result<Cursor> start(std::int32_t sequence, const CacheScope& scope);

  /// Looks for entries that take the sequence to at least position `least` within the tokens.
  Result<std::optional<Restoration>> find(Cursor& cursor, std::span<const Token> tokens, std::int32_t least);
  /// Loads at least a page, and goes on until the deadline. The caller must have called `begin_restoring`.
  Result<Restored> restore(const Cursor& cursor, const Restoration& plan, std::span<const Token> tokens,
                           std::chrono::steady_clock::time_point deadline);

  enum class Saving : std::uint8_t {
    kSoFar,  ///< Whole pages, and the checkpoints at intervals and in `turns`. It stops if the disk lags
             ///< behind.
    kEnd,    ///< Also the last page and a checkpoint at the end.
    kEndPatiently  ///< The same, but it waits for the disk.
  };
  Status save(Cursor& cursor, std::span<const Token> tokens, std::span<const std::int32_t> turns,
              Saving saving);

 private:
  const CacheSpec& spec() const { return decoder_.cache().layout().spec; }
  Result<std::string_view> prefix_at(Cursor& cursor, std::span<const Token> tokens, std::int32_t depth);
  /// Each returns false if the disk has no time for it now. `tokens` end where the entry does.
  Result<bool> save_unit(Cursor& cursor, std::span<const Token> tokens, CacheKind kind, Unit unit,
                         bool waits);
  Result<bool> save_checkpoint(Cursor& cursor, std::span<const Token> tokens, std::int32_t position,
                               bool waits);

  Decoder& decoder_;
  std::unique_ptr<DiskTier> disk_;
  std::string files_;     ///< The digests of the model's files.
  std::string identity_;  ///< A digest of all that determines the cached values, but the tokens.
};

}  // namespace keel::engine
