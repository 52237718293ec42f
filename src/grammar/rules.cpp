#include "grammar/rules.h"

#include <algorithm>

#include "base/errors.h"

namespace keel::grammar {

Rules::Rules() {
  add({Rule::Kind::kSequence});
  add({Rule::Kind::kChoice});
  add({Rule::Kind::kCut});
  add({Rule::Kind::kByte});
  one_of({&kDetourByte, 1});
}

RuleId Rules::add(Rule rule) {
  rules_.push_back(std::move(rule));
  return static_cast<RuleId>(rules_.size() - 1);
}

RuleId Rules::byte_of(const ByteSet& bytes) { return add({Rule::Kind::kByte, {}, bytes}); }

RuleId Rules::byte_from(std::uint8_t first, std::uint8_t last) {
  if (first == last && single_bytes_[first] != 0) return single_bytes_[first];
  ByteSet bytes;
  for (std::size_t byte = first; byte <= last; ++byte) bytes.set(byte);
  const RuleId rule = byte_of(bytes);
  if (first == last) single_bytes_[first] = rule;
  return rule;
}

RuleId Rules::one_of(std::string_view bytes) {
  ByteSet set;
  for (const char byte : bytes) set.set(static_cast<std::uint8_t>(byte));
  return byte_of(set);
}

RuleId Rules::none_of(std::string_view bytes) {
  ByteSet set;
  for (const char byte : std::string(bytes) + kMarkerByte + kDetourByte)
    set.set(static_cast<std::uint8_t>(byte));
  return byte_of(~set);
}

RuleId Rules::text(std::string_view bytes) {
  std::vector<RuleId> parts;
  for (const char byte : bytes) parts.push_back(byte_from(byte, byte));
  return sequence(std::move(parts));
}

RuleId Rules::sequence(std::vector<RuleId> parts) {
  return parts.size() == 1 ? parts.front() : add({Rule::Kind::kSequence, std::move(parts)});
}

RuleId Rules::choice(std::vector<RuleId> parts) { return add({Rule::Kind::kChoice, std::move(parts)}); }

RuleId Rules::repeat(RuleId part, std::int32_t min, std::int32_t max) {
  return min > max ? kImpossible : add({Rule::Kind::kRepeat, {part}, {}, min, max});
}

RuleId Rules::set(std::span<const RuleId> required, std::span<const RuleId> optional, RuleId other,
                  RuleId separator, std::int32_t min, std::int32_t max) {
  const auto needed = static_cast<std::int32_t>(required.size());
  if (std::max(min, needed) > max) return kImpossible;
  std::vector<RuleId> parts = {separator, other};
  parts.insert(parts.end(), required.begin(), required.end());
  parts.insert(parts.end(), optional.begin(), optional.end());
  return add({Rule::Kind::kSet, std::move(parts), {}, min, max, needed});
}

RuleId Rules::labelled(Label label, RuleId part) {
  return add({.kind = Rule::Kind::kLabel, .parts = {part}, .value = static_cast<std::int32_t>(label)});
}

RuleId Rules::event(Event::Kind kind, std::string_view text) {
  events_.push_back({kind, std::string(text)});
  return add({.kind = Rule::Kind::kEvent, .value = static_cast<std::int32_t>(events_.size() - 1)});
}

/// A rule is possible once all of its essential parts are, and enough of the others.
void Rules::find_possible() {
  struct Use {
    RuleId user;
    std::int32_t worth;  ///< How many of the other parts it stands for; 0 if it is essential.
  };
  struct Needs {
    std::int64_t essential = 0;
    std::int64_t others = 0;
  };
  std::vector<std::vector<Use>> uses(rules_.size());
  std::vector<Needs> needs(rules_.size());
  std::vector<RuleId> found;
  const auto check = [&](RuleId id) {
    if (needs[id].essential > 0 || needs[id].others > 0 || rules_[id].is_possible) return;
    rules_[id].is_possible = true;
    found.push_back(id);
  };
  for (RuleId id = 0; id < std::ssize(rules_); ++id) {
    using enum Rule::Kind;
    const Rule& rule = rules_[id];
    if (rule.kind == kChoice || (rule.kind == kByte && rule.bytes.none())) needs[id].others = 1;
    if (rule.kind == kRepeat || rule.kind == kSet) needs[id].others = rule.min - rule.value;
    for (std::int32_t i = 0; i < std::ssize(rule.parts); ++i) {
      std::int32_t worth = rule.kind == kChoice ? 1 : rule.kind == kRepeat ? kUnbounded : 0;
      if (rule.kind == kSet) worth = i == 1 ? kUnbounded : i >= 2 + rule.value ? 1 : 0;
      uses[rule.parts[i]].push_back({id, worth});
      if (worth == 0) ++needs[id].essential;
    }
    check(id);
  }
  while (!found.empty()) {
    const RuleId id = found.back();
    found.pop_back();
    for (const auto [user, worth] : uses[id]) {
      worth == 0 ? --needs[user].essential : needs[user].others -= worth;
      check(user);
    }
  }
  rules_[kUnique].is_possible = true;  // It must be entered, but makes nothing else possible.
}

Result<Grammar> Rules::finish(RuleId root) && {
  root_ = root;
  find_possible();
  if (!rules_[root].is_possible) return Status(kInvalid, "no value satisfies the schema or the grammar");
  return Grammar(std::make_shared<const Rules>(std::move(*this)));
}

}  // namespace keel::grammar
