#pragma once

#include <unordered_map>

#include "grammar/rules.h"

namespace keel::grammar {

using FrameId = std::int32_t;

/// What is left to match: the rest of a rule, and then another frame, which is older.
struct Frame {
  RuleId rule;
  /// The parts of a sequence or the repeats that are done. For a set, it is the part that was taken last, and
  /// `then` is the set before that.
  std::int32_t done;
  FrameId then;
  Label label = Label::kMarkup;

  bool operator==(const Frame&) const = default;
};

/// The stacks of a pushdown machine for a grammar. Equal stacks have the same id.
class Frames {
 public:
  static constexpr FrameId kDone = 0;

  /// The rules must outlive it. Only a transducer's frames have labels, and follow the loose side of a check.
  Frames(const Rules& rules, bool transduces) : rules_(&rules), transduces_(transduces), frames_(1) {}

  const Frame& operator[](FrameId id) const { return frames_[id]; }
  const Rule& rule_of(FrameId id) const { return (*rules_)[frames_[id].rule]; }
  std::size_t size() const { return frames_.size(); }

  FrameId intern(const Frame& frame);
  FrameId start(RuleId rule) { return intern({rule, 0, kDone}); }
  /// Whether the frame is done, or starts with a byte.
  bool is_settled(FrameId id) const { return id == kDone || rule_of(id).kind == Rule::Kind::kByte; }
  /// Appends the frames that any other frame leads to without a byte, the preferred one first.
  void unfold(FrameId id, std::vector<FrameId>& out);

  /// Starts a search, in which `visit` is true once for each frame.
  void start_search() { ++searches_; }
  bool visit(FrameId id);

  /// A unit is about one step, or a few bytes. An ambiguous grammar can have exponentially many stacks, so
  /// the caller must give up beyond a limit.
  std::size_t work = 0;
  static constexpr std::size_t kMaxWork = 20'000'000;

 private:
  struct FrameHash {
    std::size_t operator()(const Frame& frame) const;
  };

  void enter(RuleId part, FrameId then, Label label, std::vector<FrameId>& out);
  void unfold_set(FrameId id, std::vector<FrameId>& out);

  const Rules* rules_;
  bool transduces_;
  std::vector<Frame> frames_;
  std::unordered_map<Frame, FrameId, FrameHash> ids_;
  std::vector<std::size_t> seen_in_;  ///< The last search that met each frame.
  std::size_t searches_ = 0;
};

std::uint64_t mix(std::uint64_t hash, std::int32_t value);
/// The failure of a machine that has passed Frames::kMaxWork.
Status too_ambiguous();

}  // namespace keel::grammar
