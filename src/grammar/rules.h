#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "keel/engine/grammar.h"

namespace keel::grammar {

using RuleId = std::int32_t;
using ByteSet = std::bitset<256>;

inline constexpr std::int32_t kUnbounded = std::numeric_limits<std::int32_t>::max();

struct Rule {
  enum class Kind : std::uint8_t { kByte, kSequence, kChoice, kRepeat };

  Kind kind;
  std::vector<RuleId> parts;
  ByteSet bytes;
  std::int32_t min = 0;  ///< Of a repeat, like `max`.
  std::int32_t max = 0;
  bool is_possible = false;  ///< Whether some finite text matches it.
};

/// A context-free grammar over bytes. A rule may come back to itself only after it has matched a byte.
class Rules {
 public:
  static constexpr RuleId kEmptyText = 0;
  static constexpr RuleId kImpossible = 1;

  Rules();

  RuleId byte_of(const ByteSet& bytes);
  RuleId byte_from(std::uint8_t first, std::uint8_t last);
  RuleId one_of(std::string_view bytes);
  RuleId text(std::string_view bytes);
  RuleId sequence(std::vector<RuleId> parts);
  RuleId choice(std::vector<RuleId> parts);
  RuleId repeat(RuleId part, std::int32_t min, std::int32_t max = kUnbounded);
  RuleId optional(RuleId part) { return choice({part, kEmptyText}); }
  /// Lets a choice be used before its parts exist.
  void extend(RuleId choice, RuleId part) { rules_[choice].parts.push_back(part); }
  /// Lets the control token of this spelling be chosen and shown, as text.
  void allow_marker(std::string_view spelling) { markers_.emplace_back(spelling); }

  /// Fails if no text matches `root`.
  Result<Grammar> finish(RuleId root) &&;
  static const Rules& of(const Grammar& grammar) { return *grammar.rules_; }

  const Rule& operator[](RuleId rule) const { return rules_[rule]; }
  std::size_t size() const { return rules_.size(); }
  RuleId root() const { return root_; }
  const std::vector<std::string>& markers() const { return markers_; }

  bool has_free_text = false;  ///< Whether stop texts apply where a text is whole.

 private:
  RuleId add(Rule rule);
  void find_possible();

  std::vector<Rule> rules_;
  std::array<RuleId, 256> single_bytes_{};
  std::vector<std::string> markers_;
  RuleId root_ = kImpossible;
};

}  // namespace keel::grammar
