#pragma once

#include <bitset>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "tokenizer/pair_merger.h"
#include "tokenizer/token_table.h"

namespace keel::text {

/// Which markers may cover a byte of the text.
enum class MarkerAccess : std::uint8_t { kNone, kUserDefined, kAll };

/// Finds the control, unknown and user-defined tokens in a text. Immutable.
class MarkerFinder {
 public:
  /// The table must outlive the finder.
  MarkerFinder(const TokenTable& table, const Vocabulary& vocabulary);
  MarkerFinder(const MarkerFinder&) = delete;
  MarkerFinder& operator=(const MarkerFinder&) = delete;

  /// The markers in text order, each with the white space that it swallows. Of two that overlap the
  /// longer wins, then the earlier. `access` has one entry per byte.
  std::vector<Symbol> find(std::string_view text, std::vector<MarkerAccess> access) const;

 private:
  struct Marker {
    std::string_view text;
    TokenId id = kNoToken;
    MarkerAccess needs = MarkerAccess::kAll;
    bool rstrip = false;
    bool lstrip = false;
    const Marker* prefix = nullptr;  ///< The longest other marker that this one starts with.
  };

  const Marker* longest_at_start(std::string_view text) const;
  /// The first of `marker` and its prefixes that `access` allows.
  static const Marker* longest_allowed(const Marker* marker, std::span<const MarkerAccess> access);

  std::vector<Marker> markers_;  ///< Sorted by text.
  std::bitset<256> first_bytes_;
};

}  // namespace keel::text
