#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include "keel/engine/grammar.h"

namespace keel::grammar {

using RuleId = std::int32_t;
using ByteSet = std::bitset<256>;

inline constexpr std::int32_t kUnbounded = std::numeric_limits<std::int32_t>::max();

// No UTF-8 has these two bytes, so a grammar uses them for what is not text.

/// Comes before the spelling of a token that is one of the grammar's markers. That tells the token from the
/// same letters in other tokens.
inline constexpr char kMarkerByte = '\xFF';
/// Where a grammar allows this byte, the model first draws freely. The byte stands for a draw that the
/// grammar forbids, and leads to the rule for what the model must write instead.
inline constexpr char kDetourByte = '\xFE';

/// What a Transducer makes of a byte.
enum class Label : std::uint8_t {
  kMarkup,  ///< Nothing.
  kReasoning,
  kAside,  ///< Text before a constrained answer. It counts as reasoning, but has no budget.
  kContent,
  kJson,    ///< A part of a call's arguments, as it is.
  kString,  ///< The same, but it must be escaped for a JSON string.
};

/// What a Transducer reports between two bytes.
struct Event {
  enum class Kind : std::uint8_t {
    kJson,  ///< `text` is a part of a call's arguments.
    kCall,  ///< `text` is the name of the call that is being written.
    kCallEnd,
  };

  Kind kind;
  std::string text;
};

struct Rule {
  enum class Kind : std::uint8_t { kByte, kSequence, kChoice, kRepeat, kSet, kCut, kLabel, kEvent, kChecked };

  Kind kind;
  std::vector<RuleId> parts;
  ByteSet bytes;
  std::int32_t min = 0;  ///< Of a repeat or a set, like `max`.
  std::int32_t max = 0;
  std::int32_t value = 0;    ///< A set's number of required members, a label, or the number of an event.
  bool is_string = false;    ///< A repeat of any character of a JSON string.
  bool is_possible = false;  ///< Whether some finite text matches it.
};

/// A grammar over bytes. A rule may come back to itself only after it has matched a byte. Where a text can be
/// read in several ways, earlier choices win, and repeats take as much markup as they can, and as little
/// else.
class Rules {
 public:
  static constexpr RuleId kEmptyText = 0;
  static constexpr RuleId kImpossible = 1;
  /// Once a reading of the text reaches this, every reading that does not reach it at the same byte ends. So
  /// a marker that is followed by a cut ends free text for good.
  static constexpr RuleId kCut = 2;
  /// It matches nothing. Offered right after a JSON bracket, it asks that the items or the names in those
  /// brackets differ, which UniqueItems sees to.
  static constexpr RuleId kUnique = 3;
  static constexpr RuleId kDetour = 4;  ///< kDetourByte.

  Rules();

  RuleId byte_of(const ByteSet& bytes);
  RuleId byte_from(std::uint8_t first, std::uint8_t last);
  RuleId one_of(std::string_view bytes);
  /// Any other byte that text can have.
  RuleId none_of(std::string_view bytes);
  RuleId text(std::string_view bytes);
  RuleId sequence(std::vector<RuleId> parts);
  RuleId choice(std::vector<RuleId> parts);
  RuleId repeat(RuleId part, std::int32_t min, std::int32_t max = kUnbounded);
  RuleId optional(RuleId part) { return choice({part, kEmptyText}); }
  /// From `min` to `max` items in any order, with separators between: each required member once, each
  /// optional one at most once, and `other` any number of times. While required members are missing, a detour
  /// leads to those alone, so that a model that wants to end the set adds nothing else.
  RuleId set(std::span<const RuleId> required, std::span<const RuleId> optional, RuleId other,
             RuleId separator, std::int32_t min = 0, std::int32_t max = kUnbounded);
  /// Lets a choice be used before its parts exist.
  void extend(RuleId choice, RuleId part) { rules_[choice].parts.push_back(part); }
  void mark_as_string(RuleId repeat) { rules_[repeat].is_string = true; }

  /// The label applies to all the bytes of the part that have none of their own.
  RuleId labelled(Label label, RuleId part);
  RuleId event(Event::Kind kind, std::string_view text = {});
  /// A Matcher follows `exact`. A Transducer follows `loose`, which must take all of those texts.
  RuleId checked(RuleId exact, RuleId loose) { return add({Rule::Kind::kChecked, {exact, loose}}); }

  /// Fails if no text matches `root`.
  Result<Grammar> finish(RuleId root) &&;
  static const Rules& of(const Grammar& grammar) { return *grammar.rules_; }

  const Rule& operator[](RuleId rule) const { return rules_[rule]; }
  const Event& event_of(RuleId rule) const { return events_[rules_[rule].value]; }
  std::size_t size() const { return rules_.size(); }
  RuleId root() const { return root_; }

  /// The spellings of the tokens that come with kMarkerByte, wherever the grammar allows that.
  std::vector<std::string> markers;
  bool spells_control_tokens = false;  ///< Whether any other control token may stand for its spelling.
  bool is_labelled = false;            ///< Whether its labels divide an answer. Otherwise all is content.
  bool constrains = true;              ///< If false, it only divides an answer that the model writes freely.
  bool checks_content = true;          ///< Whether the content has a form, which no stop text may cut.
  std::string reasoning_end;           ///< What ends the reasoning when its budget is spent.
  std::string content_start;           ///< What follows that if the model has started to reason again.
  /// Finds the calls in an answer that has ended without closing its reasoning.
  RuleId calls_in_reasoning = kImpossible;
  /// What the prompt already has of a constrained text.
  std::string prefill;

 private:
  RuleId add(Rule rule);
  void find_possible();

  std::vector<Rule> rules_;
  std::vector<Event> events_;
  std::array<RuleId, 256> single_bytes_{};
  RuleId root_ = kImpossible;
};

}  // namespace keel::grammar
