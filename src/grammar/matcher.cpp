#include "grammar/matcher.h"

#include <algorithm>
#include <utility>

namespace keel::grammar {
namespace {

constexpr std::size_t kWorkOfAState = 512;

}  // namespace

Matcher::Matcher(const Rules& rules) : rules_(&rules), frames_(rules, false), traits_(1) { settle({}); }

void Matcher::describe_new_frames() {
  for (auto id = static_cast<FrameId>(traits_.size()); id < std::ssize(frames_); ++id) {
    const Frame& frame = frames_[id];
    const Rule& rule = frames_.rule_of(id);
    const bool repeats = rule.kind == Rule::Kind::kRepeat;
    const Traits rest = traits_[frame.then];
    traits_.push_back({mix(mix(rest.shape, frame.rule), repeats ? 0 : frame.done),
                       rest.repeats + (repeats ? frame.done : 0),
                       rule.is_string ? rule.max - frame.done : rest.room,
                       rule.is_string ? frame.done <= rule.min && rule.min > 0 : rest.is_short});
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

std::vector<FrameId> Matcher::unfold_all(std::vector<FrameId> open) {
  std::vector<FrameId> settled;
  while (!open.empty()) {
    std::vector<FrameId> past_cuts;
    settled.clear();
    frames_.start_search();
    while (!open.empty()) {
      if (is_exhausted()) return {};
      const FrameId id = open.back();
      open.pop_back();
      if (!frames_.visit(id)) continue;
      frames_.is_settled(id) ? settled.push_back(id)
                             : frames_.unfold(id, frames_[id].rule == Rules::kCut ? past_cuts : open);
    }
    open = std::move(past_cuts);
  }
  return settled;
}

Matcher::State Matcher::settle(std::vector<FrameId> open) {
  std::vector<FrameId> settled = unfold_all(std::move(open));
  describe_new_frames();
  thin_out(settled);
  std::ranges::sort(settled);
  frames_.work += 4 * settled.size();
  const auto [entry, is_new] = state_ids_.try_emplace(settled, static_cast<State>(states_.size()));
  if (!is_new) return entry->second;

  frames_.work += kWorkOfAState;
  const bool whole = std::erase(settled, Frames::kDone) > 0;
  const bool unique =
      std::ranges::any_of(settled, [&](FrameId id) { return frames_[id].rule == Rules::kUnique; });
  ByteSet expected;
  for (const FrameId id : settled) expected |= frames_.rule_of(id).bytes;
  Node& node = states_.emplace_back(Node{std::move(settled), whole, unique});
  for (std::size_t byte = 0; byte < node.next.size(); ++byte)
    node.next[byte] = expected[byte] ? kUnknown : kDead;
  return entry->second;
}

/// It also fills in every byte that the same frames take.
Matcher::State Matcher::discover(State state, std::uint8_t byte) {
  if (is_exhausted()) return kDead;
  std::vector<FrameId> open;
  ByteSet alike;
  alike.set();
  frames_.work += states_[state].frames.size();
  for (const FrameId id : states_[state].frames) {
    const ByteSet& bytes = frames_.rule_of(id).bytes;
    if (bytes[byte]) open.push_back(frames_[id].then);
    alike &= bytes[byte] ? bytes : ~bytes;
  }
  const State found = settle(std::move(open));
  for (std::size_t other = 0; other < alike.size(); ++other) {
    if (alike[other]) states_[state].next[other] = found;
  }
  return found;
}

Matcher::State Matcher::next(State state, std::string_view bytes) {
  for (std::size_t i = 0; i < bytes.size() && state != kDead; ++i)
    state = next(state, static_cast<std::uint8_t>(bytes[i]));
  return state;
}

std::int32_t Matcher::plain_room(State state) const {
  static const ByteSet plain = [] {
    ByteSet all;
    for (std::size_t byte = 0; byte < all.size(); ++byte)
      all[byte] = is_plain(static_cast<std::uint8_t>(byte));
    return all;
  }();
  std::int32_t room = 0;
  for (const FrameId id : states_[state].frames) {
    const ByteSet& bytes = frames_.rule_of(id).bytes;
    if (traits_[id].room < 0 && (bytes & plain).any()) return 0;  // It might reach a cut.
    // Only the first byte of a character can be a tilde.
    if (bytes['~']) room = std::max(room, traits_[id].room + (traits_[id].room < kUnbounded ? 1 : 0));
  }
  return room;
}

std::int32_t Matcher::plain_slack(State state) const {
  std::int32_t slack = plain_room(state);
  for (const FrameId id : states_[state].frames) {
    if (traits_[id].room >= 0) slack = std::min(slack, traits_[id].is_short ? 0 : traits_[id].room);
  }
  return slack;
}

Matcher::State Matcher::renew(State state) {
  earlier_work_ += std::exchange(frames_.work, 0);
  if (earlier_work_ < Frames::kMaxWork / 4) return state;
  std::vector<FrameId> open = states_[state].frames;
  if (is_whole(state)) open.push_back(Frames::kDone);
  std::vector<bool> is_live(frames_.size());
  for (const FrameId id : open) is_live[id] = true;
  const auto count = static_cast<FrameId>(frames_.size());
  for (FrameId id = count - 1; id > Frames::kDone; --id) {
    if (is_live[id]) is_live[frames_[id].then] = true;
  }
  Matcher fresh(*rules_);
  fresh.generation_ = generation_ + 1;
  std::vector<FrameId> renamed(frames_.size(), Frames::kDone);
  for (FrameId id = Frames::kDone + 1; id < count; ++id) {
    if (is_live[id])
      renamed[id] = fresh.frames_.intern({frames_[id].rule, frames_[id].done, renamed[frames_[id].then]});
  }
  for (FrameId& id : open) id = renamed[id];
  *this = std::move(fresh);
  return settle(std::move(open));
}

}  // namespace keel::grammar
