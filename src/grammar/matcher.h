#pragma once

#include <array>
#include <map>
#include <unordered_map>

#include "grammar/rules.h"

namespace keel::grammar {

/// Follows texts through a grammar, a byte at a time. A state is the set of ways to go on, and is made when
/// it is first reached, so most steps are one look-up. Every state but kDead can still lead to a whole text.
class Matcher {
 public:
  using State = std::int32_t;
  static constexpr State kDead = 0;

  /// The rules must outlive it.
  explicit Matcher(const Rules& rules);

  State start() { return settle({intern({rules_->root(), 0, kDone})}); }
  State next(State state, std::uint8_t byte) {
    const State known = states_[state].next[byte];
    return known != kUnknown ? known : discover(state, byte);
  }
  State next(State state, std::string_view bytes);

  bool is_whole(State state) const { return states_[state].is_whole; }
  bool can_go_on(State state) const { return !states_[state].frames.empty(); }

  /// An ambiguous grammar can have exponentially many ways to go on. Once the work since the last `renew` is
  /// beyond a limit, new states are kDead, and the matcher is of no more use.
  bool is_exhausted() const { return work_ > kMaxWork; }
  /// Forgets the work so far, and all other states if they have become many. Returns this one's new name.
  State renew(State state);

 private:
  using FrameId = std::int32_t;
  static constexpr FrameId kDone = 0;
  static constexpr State kUnknown = -1;
  static constexpr std::size_t kMaxWork = 20'000'000;

  /// What is left to match: the rest of a rule, and then another frame, which is older.
  struct Frame {
    RuleId rule;
    std::int32_t done;
    FrameId then;

    bool operator==(const Frame&) const = default;
  };
  struct FrameHash {
    std::size_t operator()(const Frame& frame) const;
  };
  struct Traits {
    std::uint64_t shape = 0;   ///< The same for frames that differ only in the counts of their repeats.
    std::int64_t repeats = 0;  ///< Those counts, added up.
    std::size_t seen_in = 0;   ///< The last call of `settle` that met it.
  };
  struct Node {
    std::vector<FrameId> frames;  ///< Each starts with a byte.
    bool is_whole;
    std::array<State, 256> next;
  };

  FrameId intern(const Frame& frame);
  State discover(State state, std::uint8_t byte);
  State settle(std::vector<FrameId> open);
  void thin_out(std::vector<FrameId>& settled) const;
  void unfold(const Frame& frame, std::vector<FrameId>& open);

  const Rules* rules_;
  std::vector<Frame> frames_;
  std::vector<Traits> traits_;  ///< Of each frame.
  std::unordered_map<Frame, FrameId, FrameHash> frame_ids_;
  std::vector<Node> states_;
  std::map<std::vector<FrameId>, State> state_ids_;
  std::size_t settlings_ = 0;
  std::size_t work_ = 0;
  std::size_t earlier_work_ = 0;
};

}  // namespace keel::grammar
