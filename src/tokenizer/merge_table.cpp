#include "tokenizer/merge_table.h"

#include <string>

#include "base/errors.h"

namespace keel::text {

SpellingIndex::SpellingIndex(const Vocabulary& vocabulary, const TokenTable& table)
    : spelling_at_{vocabulary.tokens}, index_(vocabulary.tokens.size()) {
  // A marker may share a normal token's spelling, and then merges mean the normal one.
  for (const bool markers : {false, true}) {
    for (TokenId id = 0; id < table.size(); ++id) {
      if (table.is_marker(id) == markers) index_.insert(id, spelling_at_);
    }
  }
}

TokenId SpellingIndex::find(std::string_view spelling) const {
  const auto id = index_.find(spelling, spelling_at_);
  return id ? static_cast<TokenId>(*id) : kNoToken;
}

Result<MergeTable> MergeTable::create(std::span<const std::string_view> merges,
                                      const SpellingIndex& spellings, const TokenTable& table) {
  if (merges.size() > HashIndex::kMaxEntries) {
    return error(StatusCode::kOutOfRange, "{} merges are beyond the limit of {}", merges.size(),
                 HashIndex::kMaxEntries);
  }
  MergeTable made;
  made.rules_.reserve(merges.size());
  std::string joined;
  for (std::size_t rank = 0; rank < merges.size(); ++rank) {
    const std::string_view merge = merges[rank];
    const std::size_t space = merge.find(' ', 1);
    if (space == std::string_view::npos || space + 1 == merge.size()) {
      return error(StatusCode::kBadData, "merge {} ('{}') is not two tokens with a space between them", rank,
                   printable(merge));
    }
    const std::string_view left = merge.substr(0, space);
    const std::string_view right = merge.substr(space + 1);
    joined.assign(left).append(right);
    const Rule rule = {spellings.find(left), spellings.find(right), spellings.find(joined)};
    if (rule.left == kNoToken || rule.right == kNoToken || rule.result == kNoToken) {
      const std::string_view missing = rule.left == kNoToken ? left : rule.right == kNoToken ? right : joined;
      return error(StatusCode::kBadData, "merge {} ('{}') needs '{}', which is not a token", rank,
                   printable(merge), printable(missing));
    }
    if (!table.is_special(rule.result)) made.rules_.push_back(rule);
  }
  made.ranks_ = HashIndex(made.rules_.size());
  for (std::uint32_t rank = 0; rank < made.rules_.size(); ++rank)
    made.ranks_.insert(rank, PairAt{made.rules_});
  return made;
}

}  // namespace keel::text
