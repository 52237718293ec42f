#include "tokenizer/token_limit.h"

#include <algorithm>

#include "base/errors.h"
#include "keel/base/cause.h"

namespace keel::text {
namespace {

constexpr std::uint32_t kLongestCharacter = 4;  // The unknown token can stand for one.

std::size_t first_two_bytes(std::string_view text) {
  return std::size_t{static_cast<unsigned char>(text[0])} << 8 | static_cast<unsigned char>(text[1]);
}

}  // namespace

Status too_many_tokens(std::size_t limit) {
  return error(StatusCode::kOutOfRange,
               "the prompt has at least {} tokens, which is longer than the context of {}. Shorten it, or "
               "use a "
               "longer context.",
               limit + 1, limit)
      .with_cause(Cause::kPromptTooLong);
}

TokenBound::TokenBound(const TokenTable& table) : longest_(std::size_t{1} << 16, kLongestCharacter) {
  for (TokenId id = 0; id < table.size(); ++id) {
    const std::string_view bytes = table.bytes(id);
    if (bytes.size() < 2) continue;
    std::uint32_t& longest = longest_[first_two_bytes(bytes)];
    longest = std::max(longest, static_cast<std::uint32_t>(bytes.size()));
  }
}

bool TokenBound::exceeds(std::string_view text, std::size_t count) const {
  // `reach` is the most bytes that `tokens` tokens can cover. The next token may start anywhere up to there.
  std::size_t reach = 0;
  for (std::size_t tokens = 0, start = 0; reach + 1 < text.size(); ++tokens) {
    if (tokens == count) return true;
    for (const std::size_t last = reach; start <= last; ++start)
      reach = std::max(reach, start + longest_[first_two_bytes(text.substr(start))]);
  }
  return false;
}

}  // namespace keel::text
