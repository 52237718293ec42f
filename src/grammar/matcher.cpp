#include "grammar/matcher.h"

#include <algorithm>

namespace keel::grammar {
namespace {

// A unit of work is about one step, or a few bytes.
constexpr std::size_t kWorkOfAFrame = 24;
constexpr std::size_t kWorkOfAState = 512;

std::uint64_t mix(std::uint64_t hash, std::int32_t value) {
  hash = (hash + static_cast<std::uint64_t>(value) + 1) * 0x9E3779B97F4A7C15;
  return hash ^ hash >> 32;
}

}  // namespace

std::size_t Matcher::FrameHash::operator()(const Frame& frame) const {
  return mix(mix(mix(0, frame.rule), frame.done), frame.then);
}

Matcher::Matcher(const Rules& rules) : rules_(&rules), frames_(1), traits_(1) { settle({}); }

Matcher::FrameId Matcher::intern(const Frame& frame) {
  const auto [entry, is_new] = frame_ids_.try_emplace(frame, static_cast<FrameId>(frames_.size()));
  work_ += is_new ? kWorkOfAFrame : 4;
  if (is_new) {
    frames_.push_back(frame);
    const bool repeats = (*rules_)[frame.rule].kind == Rule::Kind::kRepeat;
    const Traits rest = traits_[frame.then];
    traits_.push_back({mix(mix(rest.shape, frame.rule), repeats ? 0 : frame.done),
                       rest.repeats + (repeats ? frame.done : 0)});
  }
  return entry->second;
}

void Matcher::unfold(const Frame& frame, std::vector<FrameId>& open) {
  const Rule& rule = (*rules_)[frame.rule];
  const auto enter = [&](RuleId part, FrameId then) {
    if ((*rules_)[part].is_possible) open.push_back(intern({part, 0, then}));
  };
  if (rule.kind == Rule::Kind::kChoice) {
    work_ += rule.parts.size();
    for (const RuleId part : rule.parts) enter(part, frame.then);
  } else if (rule.kind == Rule::Kind::kRepeat) {
    if (frame.done >= rule.min) open.push_back(frame.then);
    if (frame.done == rule.max) return;
    const std::int32_t done = rule.max == kUnbounded ? std::min(frame.done + 1, rule.min) : frame.done + 1;
    enter(rule.parts.front(), intern({frame.rule, done, frame.then}));
  } else if (rule.parts.empty()) {
    open.push_back(frame.then);
  } else {
    // The last part takes the sequence's place, so that a rule can end in itself without piling up frames.
    const bool is_last = frame.done + 1 == std::ssize(rule.parts);
    enter(rule.parts[frame.done], is_last ? frame.then : intern({frame.rule, frame.done + 1, frame.then}));
  }
}

/// In a pattern such as (a+b*){1,50}, a text can have reached any count. Leaving ways out never lets a wrong
/// text in, and the lowest and the highest counts are those that allow the longest and the shortest rest.
void Matcher::thin_out(std::vector<FrameId>& settled) const {
  constexpr std::size_t kKeptAtEachEnd = 3;
  if (settled.size() <= 2 * kKeptAtEachEnd) return;
  std::ranges::sort(settled, {},
                    [&](FrameId id) { return std::tuple(traits_[id].shape, traits_[id].repeats, id); });
  std::vector<FrameId> kept;
  for (std::size_t i = 0; i < settled.size(); ++i) {
    const auto is_alike = [&](std::size_t other) {
      return other < settled.size() && traits_[settled[other]].shape == traits_[settled[i]].shape;
    };
    if (i < kKeptAtEachEnd || !is_alike(i - kKeptAtEachEnd) || !is_alike(i + kKeptAtEachEnd))
      kept.push_back(settled[i]);
  }
  settled = std::move(kept);
}

Matcher::State Matcher::settle(std::vector<FrameId> open) {
  ++settlings_;
  std::vector<FrameId> settled;
  while (!open.empty()) {
    if (is_exhausted()) return kDead;
    const FrameId id = open.back();
    open.pop_back();
    if (std::exchange(traits_[id].seen_in, settlings_) == settlings_) continue;
    const Frame frame = frames_[id];
    id == kDone || (*rules_)[frame.rule].kind == Rule::Kind::kByte ? settled.push_back(id)
                                                                   : unfold(frame, open);
  }
  thin_out(settled);
  std::ranges::sort(settled);
  work_ += 4 * settled.size();
  const auto [entry, is_new] = state_ids_.try_emplace(settled, static_cast<State>(states_.size()));
  if (!is_new) return entry->second;

  work_ += kWorkOfAState;
  const bool whole = std::erase(settled, kDone) > 0;
  ByteSet expected;
  for (const FrameId id : settled) expected |= (*rules_)[frames_[id].rule].bytes;
  Node& node = states_.emplace_back(Node{std::move(settled), whole});
  for (std::size_t byte = 0; byte < node.next.size(); ++byte)
    node.next[byte] = expected[byte] ? kUnknown : kDead;
  return entry->second;
}

Matcher::State Matcher::discover(State state, std::uint8_t byte) {
  if (is_exhausted()) return kDead;
  std::vector<FrameId> open;
  work_ += states_[state].frames.size();
  for (const FrameId id : states_[state].frames) {
    if ((*rules_)[frames_[id].rule].bytes[byte]) open.push_back(frames_[id].then);
  }
  const State found = settle(std::move(open));
  states_[state].next[byte] = found;
  return found;
}

Matcher::State Matcher::next(State state, std::string_view bytes) {
  for (const char byte : bytes) state = next(state, static_cast<std::uint8_t>(byte));
  return state;
}

Matcher::State Matcher::renew(State state) {
  earlier_work_ += std::exchange(work_, 0);
  if (earlier_work_ < kMaxWork / 4) return state;
  std::vector<FrameId> open = states_[state].frames;
  if (is_whole(state)) open.push_back(kDone);
  std::vector<bool> is_live(frames_.size());
  for (const FrameId id : open) is_live[id] = true;
  for (std::size_t id = frames_.size() - 1; id > kDone; --id) {
    if (is_live[id]) is_live[frames_[id].then] = true;
  }
  Matcher fresh(*rules_);
  std::vector<FrameId> renamed(frames_.size(), kDone);
  for (std::size_t id = kDone + 1; id < frames_.size(); ++id) {
    if (is_live[id])
      renamed[id] = fresh.intern({frames_[id].rule, frames_[id].done, renamed[frames_[id].then]});
  }
  for (FrameId& id : open) id = renamed[id];
  *this = std::move(fresh);
  return settle(std::move(open));
}

}  // namespace keel::grammar
