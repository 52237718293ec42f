#include "grammar/frames.h"

#include <algorithm>
#include <utility>

namespace keel::grammar {
namespace {

constexpr std::size_t kWorkOfAFrame = 24;

// The parts of a set.
constexpr std::int32_t kSeparator = 0;
constexpr std::int32_t kOther = 1;
constexpr std::int32_t kFirstMember = 2;
// The `done` of a set's frame between two items is the negative of these flags.
constexpr std::int32_t kAfterSeparator = 1;
constexpr std::int32_t kAfterDetour = 2;

}  // namespace

std::uint64_t mix(std::uint64_t hash, std::int32_t value) {
  hash = (hash + static_cast<std::uint64_t>(value) + 1) * 0x9E3779B97F4A7C15;
  return hash ^ hash >> 32;
}

Status too_ambiguous() {
  return {StatusCode::kOutOfRange,
          "the schema is too ambiguous: too many of its branches fit the answer so far"};
}

std::size_t Frames::FrameHash::operator()(const Frame& frame) const {
  return mix(mix(mix(0, frame.rule), frame.done), frame.then);
}

FrameId Frames::intern(const Frame& frame) {
  const auto [entry, is_new] = ids_.try_emplace(frame, static_cast<FrameId>(frames_.size()));
  work += is_new ? kWorkOfAFrame : 4;
  if (is_new) frames_.push_back(frame);
  return entry->second;
}

bool Frames::visit(FrameId id) {
  seen_in_.resize(frames_.size());
  return std::exchange(seen_in_[id], searches_) != searches_;
}

void Frames::enter(RuleId part, FrameId then, Label label, std::vector<FrameId>& out) {
  if ((*rules_)[part].is_possible) out.push_back(intern({part, 0, then, label}));
}

void Frames::unfold(FrameId id, std::vector<FrameId>& out) {
  using enum Rule::Kind;
  const auto [own, done, then, label] = frames_[id];
  const Rule& rule = (*rules_)[own];
  if (rule.parts.empty()) return out.push_back(then);
  if (rule.kind == kSet) return unfold_set(id, out);
  if (rule.kind == kChoice) {
    work += rule.parts.size();
    for (const RuleId part : rule.parts) enter(part, then, label, out);
  } else if (rule.kind == kRepeat) {
    const std::int32_t count = rule.max == kUnbounded ? std::min(done + 1, rule.min) : done + 1;
    const bool is_greedy = label == Label::kMarkup;
    if (done >= rule.min && !is_greedy) out.push_back(then);
    if (done < rule.max) enter(rule.parts.front(), intern({own, count, then, label}), label, out);
    if (done >= rule.min && is_greedy) out.push_back(then);
  } else if (rule.kind == kLabel) {
    enter(rule.parts.front(), then, transduces_ ? static_cast<Label>(rule.value) : label, out);
  } else if (rule.kind == kChecked) {
    enter(rule.parts[transduces_ ? 1 : 0], then, label, out);
  } else {
    // The last part takes the sequence's place, so that a rule can end in itself without piling up frames.
    const bool is_last = done + 1 == std::ssize(rule.parts);
    enter(rule.parts[done], is_last ? then : intern({own, done + 1, then, label}), label, out);
  }
}

void Frames::unfold_set(FrameId id, std::vector<FrameId>& out) {
  const Frame frame = frames_[id];
  const Rule& rule = (*rules_)[frame.rule];
  const std::int32_t flags = std::max(-frame.done, 0);
  const FrameId so_far = flags != 0 ? frame.then : id;
  std::vector<bool> is_taken(rule.parts.size());
  std::int32_t count = 0;
  std::int32_t missing = rule.value;
  FrameId start = so_far;
  for (; frames_[start].done != 0; start = frames_[start].then, ++count) {
    const std::int32_t part = frames_[start].done;
    is_taken[part] = part != kOther;
    if (part >= kFirstMember && part < kFirstMember + rule.value) --missing;
  }
  work += rule.parts.size() + static_cast<std::size_t>(count);

  const auto go_on = [&](RuleId part, std::int32_t done) {
    enter(part, intern({frame.rule, done, so_far, frame.label}), frame.label, out);
  };
  if (flags == 0 && missing > 0) go_on(Rules::kDetour, -kAfterDetour);
  for (std::int32_t part = kOther; part < std::ssize(rule.parts); ++part) {
    const bool is_required = part >= kFirstMember && part < kFirstMember + rule.value;
    const bool has_room = is_required || (count + missing < rule.max && (flags & kAfterDetour) == 0);
    if (is_taken[part] || !has_room || !(*rules_)[rule.parts[part]].is_possible) continue;
    if (count > 0 && (flags & kAfterSeparator) == 0) {
      go_on(rule.parts[kSeparator], -(flags | kAfterSeparator));
      break;
    }
    const bool is_counted = part != kOther || count < std::max(rule.min, 1) || rule.max != kUnbounded;
    is_counted ? go_on(rule.parts[part], part) : enter(rule.parts[part], so_far, frame.label, out);
  }
  if (flags == 0 && missing == 0 && count >= rule.min) out.push_back(frames_[start].then);
}

}  // namespace keel::grammar
