#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "tokenizer/hash_index.h"
#include "tokenizer/pair_merger.h"
#include "tokenizer/token_table.h"

namespace keel::text {

/// Finds tokens by their spelling, while the vocabulary is being loaded.
class SpellingIndex {
 public:
  SpellingIndex(const Vocabulary& vocabulary, const TokenTable& table);

  TokenId find(std::string_view spelling) const;

 private:
  struct SpellingAt {
    std::span<const std::string_view> tokens;
    std::string_view operator()(std::uint32_t id) const { return tokens[id]; }
  };

  SpellingAt spelling_at_;
  HashIndex index_;
};

/// The merges of a BPE vocabulary, without those that would spell a control token.
class MergeTable {
 public:
  struct Rule {
    TokenId left;
    TokenId right;
    TokenId result;
  };

  static Result<MergeTable> create(std::span<const std::string_view> merges, const SpellingIndex& spellings,
                                   const TokenTable& table);

  /// The rules are in the order of their ranks.
  std::span<const Rule> rules() const { return rules_; }

  /// Looks up the merge of two neighbours, as PairMerger asks.
  std::optional<Merge> operator()(const Symbol& left, const Symbol& right) const {
    const auto rank = ranks_.find(pair(left.id, right.id), PairAt{rules_});
    if (!rank) return std::nullopt;
    return Merge{*rank, rules_[*rank].result};
  }

 private:
  struct PairAt {
    std::span<const Rule> rules;
    std::uint64_t operator()(std::uint32_t rank) const { return pair(rules[rank].left, rules[rank].right); }
  };

  static std::uint64_t pair(TokenId left, TokenId right) {
    return (static_cast<std::uint64_t>(left) << 32) | static_cast<std::uint64_t>(right);
  }

  std::vector<Rule> rules_;
  HashIndex ranks_;
};

}  // namespace keel::text
