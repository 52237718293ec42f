#include "scheduler/constraint.h"

#include <algorithm>

#include "base/errors.h"

namespace keel::engine {

using grammar::Matcher;
using grammar::Rules;

namespace {

std::optional<char> forced_byte(const Matcher& matcher, Matcher::State state) {
  constexpr std::string_view kSpaces = " \t\n\r";
  const auto expects = [&](char byte) { return matcher.expects(state, static_cast<std::uint8_t>(byte)); };
  const bool skips_spaces = expects(':') || expects(',');
  std::optional<char> only;
  for (int value = 0; value <= UINT8_MAX; ++value) {
    const auto byte = static_cast<char>(value);
    if (!expects(byte) || (skips_spaces && kSpaces.find(byte) != std::string_view::npos)) continue;
    if (only || byte == grammar::kMarkerByte || byte == grammar::kDetourByte) return std::nullopt;
    only = byte;
  }
  return only;
}

}  // namespace

Result<std::vector<Token>> marker_tokens(const Model& model, const Rules& rules) {
  std::vector<Token> tokens;
  for (const std::string& marker : rules.markers) {
    KEEL_ASSIGN(const std::vector<Token> own, model.tokenize(marker, {.add_special = false}));
    if (own.size() == 1) tokens.push_back(own.front());
  }
  std::ranges::sort(tokens);
  return tokens;
}

Result<std::unique_ptr<Constraint>> Constraint::create(const Model& model, const TokenIndex& tokens,
                                                       const Grammar& grammar) {
  KEEL_ASSIGN(std::vector<Token> markers, marker_tokens(model, Rules::of(grammar)));
  auto constraint = std::make_unique<Constraint>(model, tokens, grammar, std::move(markers));
  for (const char& byte : Rules::of(grammar).prefill) KEEL_TRY(constraint->advance({&byte, 1}));
  if (constraint->state_ != Matcher::kDead) return constraint;
  return Status(kInvalid,
                "the assistant's last message cannot be continued, because it does not follow the schema or "
                "the grammar");
}

Constraint::Constraint(Model model, const TokenIndex& tokens, Grammar grammar, std::vector<Token> markers)
    : model_(std::move(model)),
      tokens_(tokens),
      grammar_(std::move(grammar)),
      markers_(std::move(markers)),
      matcher_(Rules::of(grammar_)),
      state_(matcher_.start()),
      scout_(Rules::of(grammar_)),
      scout_state_(scout_.start()) {}

Constraint::Mask* Constraint::find_mask() {
  const auto found = std::ranges::find_if(masks_, [&](const Mask& mask) {
    return mask.state == state_ && mask.state != Matcher::kDead && mask.generation == matcher_.generation();
  });
  if (found == masks_.end()) return nullptr;
  std::rotate(masks_.begin(), found, found + 1);
  return masks_.data();
}

void Constraint::try_tokens(std::span<const TokenIndex::Entry> entries, std::span<std::uint8_t> allowed) {
  std::vector<Matcher::State> after(tokens_.longest + 1, state_);  // Each number of bytes of the last token.
  std::size_t fitting = 0;
  for (std::size_t i = 0; i < entries.size();) {
    const TokenIndex::Entry& entry = entries[i];
    i = entry.shared > fitting ? entry.skip : i + 1;
    if (entry.shared > fitting) continue;
    for (fitting = entry.shared; fitting < entry.bytes.size(); ++fitting) {
      after[fitting + 1] = matcher_.next(after[fitting], static_cast<std::uint8_t>(entry.bytes[fitting]));
      if (after[fitting + 1] == Matcher::kDead) break;
    }
    allowed[entry.token] = fitting == entry.bytes.size() ? 1 : 0;
  }
}

Result<std::span<const std::uint8_t>> Constraint::allowed() {
  if (const Mask* known = find_mask()) return std::span<const std::uint8_t>(known->allowed);
  const bool updates = is_in_run_ && masks_.front().run == run_;
  if (!updates) std::rotate(masks_.begin(), masks_.end() - 1, masks_.end());
  Mask& mask = masks_.front();
  mask.state = Matcher::kDead;
  mask.run = 0;
  std::vector<std::uint8_t>& allowed = mask.allowed;
  allowed.resize(tokens_.plain_lengths.size());
  const auto room =
      static_cast<std::uint8_t>(std::min(matcher_.plain_room(state_), TokenIndex::kNotPlain - 1));
  const std::uint8_t* const lengths = tokens_.plain_lengths.data();
  std::uint8_t* const flags = allowed.data();
  for (std::size_t token = 0, count = allowed.size(); token < count; ++token)
    flags[token] =
        static_cast<std::uint8_t>(lengths[token] <= room) |
        (static_cast<std::uint8_t>(updates && lengths[token] == TokenIndex::kNotPlain) & flags[token]);
  if (room == 0) try_tokens(tokens_.plain, allowed);
  if (updates) {
    const auto slack = static_cast<std::size_t>(matcher_.plain_slack(state_));
    for (const TokenIndex::Entry& entry : tokens_.others) {
      if (entry.bytes.size() > slack)
        allowed[entry.token] = matcher_.next(state_, entry.bytes) != Matcher::kDead ? 1 : 0;
    }
  } else {
    try_tokens(tokens_.others, allowed);
  }
  for (const TokenIndex::Entry& entry : tokens_.controls) allowed[entry.token] = 0;
  if (Rules::of(grammar_).spells_control_tokens) try_tokens(tokens_.controls, allowed);
  for (const Token token : markers_)
    allowed[token] |= bytes_of(token).starts_with(grammar::kMarkerByte) ? 1 : 0;
  for (const Token token : model_.info().end_tokens) allowed[token] = matcher_.is_whole(state_) ? 1 : 0;
  if (matcher_.is_exhausted()) return grammar::too_ambiguous();
  if (std::ranges::find(allowed, 1) == allowed.end() && !has_detour())
    return Status(StatusCode::kUnsupported, "the model has no token for what the schema needs next");
  mask.state = state_;
  mask.run = is_in_run_ ? run_ : 0;
  mask.generation = matcher_.generation();
  return std::span<const std::uint8_t>(allowed);
}

std::string Constraint::bytes_of(Token token) {
  const std::string_view spelling = model_.piece(token, true);
  if (!std::ranges::binary_search(markers_, token)) return std::string(spelling);
  const std::string marked = grammar::kMarkerByte + std::string(spelling);
  return matcher_.next(state_, marked) != Matcher::kDead ? marked : std::string(spelling);
}

bool Constraint::repeats_item(Token token) {
  if (std::ranges::count(model_.info().end_tokens, token) > 0) return false;
  grammar::UniqueItems trial = unique_;
  Matcher::State state = state_;
  return !std::ranges::all_of(bytes_of(token), [&](char byte) {
    state = matcher_.next(state, static_cast<std::uint8_t>(byte));
    return trial.push(byte, matcher_.opens_unique(state));
  });
}

Status Constraint::advance(std::string_view bytes, bool is_plain) {
  is_in_run_ = is_plain && std::ssize(bytes) < matcher_.plain_slack(state_);
  if (!is_in_run_) ++run_;
  for (const char byte : bytes) {
    state_ = matcher_.next(state_, static_cast<std::uint8_t>(byte));
    if (!unique_.push(byte, matcher_.opens_unique(state_))) state_ = Matcher::kDead;
  }
  if (matcher_.is_exhausted()) return grammar::too_ambiguous();
  state_ = matcher_.renew(state_);
  if (scout_state_ == Matcher::kDead) return {};
  scout_state_ = scout_.next(scout_state_, bytes);
  scout_state_ = scout_.is_exhausted() ? Matcher::kDead : scout_.renew(scout_state_);
  return {};
}

void Constraint::forced_text(std::size_t most_bytes, std::string& text) {
  text.clear();
  if (scout_state_ == Matcher::kDead) return;
  // A matcher that has run out of memory cannot be used again, so the scout is dead until this succeeds.
  const Matcher::State start = std::exchange(scout_state_, Matcher::kDead);
  for (Matcher::State state = start; text.size() < most_bytes && !scout_.is_whole(state);) {
    const std::optional<char> byte = forced_byte(scout_, state);
    if (!byte) break;
    text += *byte;
    state = scout_.next(state, static_cast<std::uint8_t>(*byte));
  }
  scout_state_ = start;
}

Status Constraint::accept(Token token) {
  const std::string bytes = bytes_of(token);
  return advance(bytes, tokens_.plain_lengths[token] != TokenIndex::kNotPlain &&
                            !bytes.starts_with(grammar::kMarkerByte));
}

}  // namespace keel::engine
