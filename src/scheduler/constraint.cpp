#include "scheduler/constraint.h"

#include <algorithm>

#include "base/errors.h"

namespace keel::engine {

using grammar::Matcher;

SortedTokens::SortedTokens(const Model& model) {
  for (Token token = 0; token < model.info().vocab_size; ++token) {
    if (std::ranges::count(model.info().end_tokens, token) > 0) continue;
    const std::string_view bytes = model.piece(token);
    bytes.empty() ? controls.push_back(token) : entries.push_back({bytes, token, 0});
    longest = std::max(longest, bytes.size());
  }
  std::ranges::sort(entries, {}, &Entry::bytes);
  for (std::size_t i = 1; i < entries.size(); ++i) {
    const std::string_view bytes = entries[i].bytes;
    entries[i].shared =
        static_cast<std::uint32_t>(std::ranges::mismatch(bytes, entries[i - 1].bytes).in1 - bytes.begin());
  }
}

Constraint::Constraint(Grammar grammar)
    : grammar_(std::move(grammar)), matcher_(grammar::Rules::of(grammar_)), state_(matcher_.start()) {}

Status Constraint::check_effort() const {
  if (!matcher_.is_exhausted()) return {};
  return {StatusCode::kOutOfRange,
          "the schema is too ambiguous: too many of its branches fit the answer so far"};
}

void Constraint::try_tokens(const SortedTokens& tokens) {
  std::vector<Matcher::State> after(tokens.longest + 1, state_);  // Each number of bytes of the last token.
  std::size_t fitting = 0;
  for (const SortedTokens::Entry& entry : tokens.entries) {
    if (entry.shared > fitting) continue;
    for (fitting = entry.shared; fitting < entry.bytes.size(); ++fitting) {
      after[fitting + 1] = matcher_.next(after[fitting], static_cast<std::uint8_t>(entry.bytes[fitting]));
      if (after[fitting + 1] == Matcher::kDead) break;
    }
    allowed_[entry.token] = fitting == entry.bytes.size() ? 1 : 0;
  }
}

Result<std::span<const std::uint8_t>> Constraint::allowed(const Model& model, const SortedTokens& tokens) {
  if (knows_allowed_) return std::span<const std::uint8_t>(allowed_);
  allowed_.assign(static_cast<std::size_t>(model.info().vocab_size), 0);
  try_tokens(tokens);
  for (const std::string& marker : grammar::Rules::of(grammar_).markers()) {
    if (matcher_.next(state_, marker) == Matcher::kDead) continue;
    for (const Token token : tokens.controls) allowed_[token] |= model.piece(token, true) == marker ? 1 : 0;
  }
  for (const Token token : model.info().end_tokens) allowed_[token] = matcher_.is_whole(state_) ? 1 : 0;
  KEEL_TRY(check_effort());
  if (std::ranges::find(allowed_, 1) == allowed_.end())
    return Status(StatusCode::kUnsupported, "the model has no token for what the schema needs next");
  knows_allowed_ = true;
  return std::span<const std::uint8_t>(allowed_);
}

Status Constraint::accept(const Model& model, Token token) {
  const Matcher::State next = matcher_.next(state_, model.piece(token, true));
  knows_allowed_ = next == state_;
  state_ = matcher_.renew(next);
  return check_effort();
}

}  // namespace keel::engine
