#include "scheduler/token_index.h"

#include <algorithm>

#include "base/utf8.h"
#include "grammar/matcher.h"

namespace keel::engine {
namespace {

void arrange(std::vector<TokenIndex::Entry>& entries) {
  std::ranges::sort(entries, {}, &TokenIndex::Entry::bytes);
  for (std::size_t i = entries.size(); i-- > 1;) {
    TokenIndex::Entry& entry = entries[i];
    entry.shared = static_cast<std::uint32_t>(std::ranges::mismatch(entry.bytes, entries[i - 1].bytes).in1 -
                                              entry.bytes.begin());
    entry.skip = static_cast<std::uint32_t>(i + 1);
    while (entry.skip < entries.size() && entries[entry.skip].shared >= entry.shared)
      entry.skip = entries[entry.skip].skip;
  }
}

}  // namespace

TokenIndex::TokenIndex(const Model& model)
    : plain_lengths(static_cast<std::size_t>(model.info().vocab_size), kNotPlain) {
  const std::string reserved = {grammar::kMarkerByte, grammar::kDetourByte};
  for (Token token = 0; token < model.info().vocab_size; ++token) {
    const std::string_view bytes = model.piece(token, true);
    if (bytes.empty() || bytes.find_first_of(reserved) != std::string_view::npos ||
        std::ranges::count(model.info().end_tokens, token) > 0)
      continue;
    longest = std::max(longest, bytes.size());
    if (model.piece(token).empty()) {
      controls.push_back({bytes, token});
    } else if (bytes.size() < kNotPlain && text::valid_utf8_prefix(bytes) == bytes.size() &&
               std::ranges::all_of(bytes, grammar::is_plain)) {
      plain.push_back({bytes, token});
      plain_lengths[token] = static_cast<std::uint8_t>(text::count_characters(bytes));
    } else {
      others.push_back({bytes, token});
    }
  }
  for (std::vector<Entry>* entries : {&plain, &others, &controls}) arrange(*entries);
}

const TokenIndex::Entry* TokenIndex::longest_prefix_of(std::string_view text) const {
  for (text = text.substr(0, longest); !text.empty(); text.remove_suffix(1)) {
    for (const std::vector<Entry>* entries : {&plain, &others}) {
      const auto found = std::ranges::lower_bound(*entries, text, {}, &Entry::bytes);
      if (found != entries->end() && found->bytes == text) return &*found;
    }
  }
  return nullptr;
}

}  // namespace keel::engine
