#pragma once

#include <array>
#include <map>

#include "grammar/frames.h"

namespace keel::grammar {

/// Whether a JSON string holds the byte as it is, and not in an escape.
constexpr bool is_plain(std::uint8_t byte) { return byte >= ' ' && byte != '"' && byte != '\\'; }

/// Follows texts through a grammar, a byte at a time. A state is the set of ways to go on, and is made when
/// it is first reached, so most steps are one look-up. Every state but kDead can still lead to a whole text.
class Matcher {
 public:
  using State = std::int32_t;
  static constexpr State kDead = 0;

  /// The rules must outlive it.
  explicit Matcher(const Rules& rules);

  State start() { return settle({frames_.start(rules_->root())}); }
  State next(State state, std::uint8_t byte) {
    const State known = states_[state].next[byte];
    return known != kUnknown ? known : discover(state, byte);
  }
  State next(State state, std::string_view bytes);
  /// Whether the byte may come next. It makes no new state.
  bool expects(State state, std::uint8_t byte) const { return states_[state].next[byte] != kDead; }

  bool is_whole(State state) const { return states_[state].is_whole; }
  bool can_go_on(State state) const { return !states_[state].frames.empty(); }
  /// Whether the last byte was a bracket with Rules::kUnique.
  bool opens_unique(State state) const { return states_[state].opens_unique; }
  /// Any text of up to this many plain characters may follow, because the state is inside a JSON string.
  std::int32_t plain_room(State state) const;
  /// Every string that the state is in may end here, and may have this many more characters. Otherwise it is
  /// 0.
  std::int32_t plain_slack(State state) const;

  /// Once the work since the last `renew` is beyond a limit, new states are kDead, and the matcher is of no
  /// more use.
  bool is_exhausted() const { return frames_.work > Frames::kMaxWork; }
  /// Forgets the work so far, and all other states if they have become many. Returns this one's new name.
  State renew(State state);
  /// It changes whenever `renew` has given the states new names.
  std::size_t generation() const { return generation_; }

 private:
  static constexpr State kUnknown = -1;

  struct Traits {
    std::uint64_t shape = 0;   ///< The same for frames that differ only in the counts of their repeats.
    std::int64_t repeats = 0;  ///< Those counts, added up.
    std::int32_t room = -1;    ///< Inside a character of a JSON string, how many more may follow.
    bool is_short = false;     ///< Whether that string was too short to end before this character.
  };
  struct Node {
    std::vector<FrameId> frames;  ///< Each starts with a byte.
    bool is_whole;
    bool opens_unique;
    std::array<State, 256> next;
  };

  State discover(State state, std::uint8_t byte);
  std::vector<FrameId> unfold_all(std::vector<FrameId> open);
  State settle(std::vector<FrameId> open);
  void describe_new_frames();
  void thin_out(std::vector<FrameId>& settled) const;

  const Rules* rules_;
  Frames frames_;
  std::vector<Traits> traits_;  ///< Of each frame.
  std::vector<Node> states_;
  std::map<std::vector<FrameId>, State> state_ids_;
  std::size_t earlier_work_ = 0;
  std::size_t generation_ = 0;
};

}  // namespace keel::grammar
