#include "grammar/transducer.h"

#include <algorithm>
#include <utility>

namespace keel::grammar {

Transducer::Transducer(const Rules& rules, RuleId root) : rules_(&rules), frames_(rules, true), marks_(1) {
  settle({{frames_.start(root), 0}});
}

/// Readings that agree so far must share their marks.
Transducer::MarkId Transducer::add_mark(MarkId before, Label label, RuleId event) {
  const auto [entry, is_new] =
      marks_here_.try_emplace({before, label, event}, static_cast<MarkId>(marks_.size()));
  if (is_new) marks_.push_back({before, offset_, label, event});
  return entry->second;
}

void Transducer::settle(std::vector<Reading> open) {
  std::vector<FrameId> unfolded;
  for (readings_.clear(); !open.empty();) {
    std::vector<Reading> past_cuts;
    readings_.clear();
    frames_.start_search();
    std::ranges::reverse(open);
    while (!open.empty() && frames_.work <= Frames::kMaxWork) {
      Reading reading = open.back();
      open.pop_back();
      if (!frames_.visit(reading.frame)) continue;
      const Frame frame = frames_[reading.frame];
      if (frames_.is_settled(reading.frame)) {
        readings_.push_back(reading);
      } else if (frame.rule == Rules::kCut) {
        past_cuts.push_back({frame.then, reading.last});
      } else {
        if ((*rules_)[frame.rule].kind == Rule::Kind::kEvent)
          reading.last = add_mark(reading.last, marks_[reading.last].label, frame.rule);
        unfolded.clear();
        frames_.unfold(reading.frame, unfolded);
        for (std::size_t i = unfolded.size(); i-- > 0;) open.push_back({unfolded[i], reading.last});
      }
    }
    open = std::move(past_cuts);
  }
}

Result<bool> Transducer::push(std::string_view bytes) {
  std::vector<Reading> before = readings_;
  const std::size_t start = offset_;
  for (const char byte : bytes) {
    frames_.work = 0;
    std::vector<Reading> open;
    for (const auto [id, last] : readings_) {
      if (id == Frames::kDone || !frames_.rule_of(id).bytes[static_cast<std::uint8_t>(byte)]) continue;
      const Label label = frames_[id].label;
      open.push_back(
          {frames_[id].then, marks_[last].label == label ? last : add_mark(last, label, Rules::kEmptyText)});
    }
    marks_here_.clear();
    if (open.empty()) {
      readings_ = std::move(before);
      offset_ = start;
      return false;
    }
    ++offset_;
    settle(std::move(open));
    if (frames_.work > Frames::kMaxWork) return too_ambiguous();
  }
  return true;
}

bool Transducer::expects(Label label) const {
  return std::ranges::any_of(readings_,
                             [&](const Reading& each) { return frames_[each.frame].label == label; });
}

bool Transducer::is_whole() const {
  return std::ranges::count(readings_, Frames::kDone, &Reading::frame) > 0;
}

void Transducer::take(std::vector<Output>& out) {
  if (readings_.empty()) return;
  // A mark is younger than those before it, so stepping back from the younger of two finds where they meet.
  MarkId common = readings_.front().last;
  std::size_t certain = offset_;
  for (const Reading& reading : readings_) {
    for (MarkId own = reading.last; own != common;) {
      MarkId& younger = own > common ? own : common;
      certain = std::min(certain, marks_[younger].offset);
      younger = marks_[younger].before;
    }
  }

  const auto report_until = [&](std::size_t end) {
    if (end > reported_offset_)
      out.push_back({std::exchange(reported_offset_, end), end, marks_[reported_mark_].label});
  };
  std::vector<MarkId> path;
  for (MarkId mark = common; mark != reported_mark_; mark = marks_[mark].before) path.push_back(mark);
  for (std::size_t i = path.size(); i-- > 0;) {
    const Mark& mark = marks_[path[i]];
    report_until(mark.offset);
    reported_mark_ = path[i];
    if (mark.event != Rules::kEmptyText) out.push_back({.event = &rules_->event_of(mark.event)});
  }
  report_until(certain);
}

void Transducer::finish(std::vector<Output>& out) {
  const auto rank = [&](const Reading& reading) {
    const Label label = frames_[reading.frame].label;
    return reading.frame == Frames::kDone ? 0 : label != Label::kMarkup && label <= Label::kContent ? 1 : 2;
  };
  if (!readings_.empty()) readings_ = {std::ranges::min(readings_, {}, rank)};
  take(out);
  readings_.clear();
}

}  // namespace keel::grammar
