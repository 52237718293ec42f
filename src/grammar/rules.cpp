#include "grammar/rules.h"

#include "base/errors.h"

namespace keel::grammar {

Rules::Rules() {
  add({Rule::Kind::kSequence});
  add({Rule::Kind::kChoice});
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

void Rules::find_possible() {
  std::vector<std::vector<RuleId>> users(rules_.size());
  std::vector<std::int64_t> parts_needed(rules_.size());
  std::vector<RuleId> found;
  for (RuleId id = 0; id < std::ssize(rules_); ++id) {
    const Rule& rule = rules_[id];
    for (const RuleId part : rule.parts) users[part].push_back(id);
    switch (rule.kind) {
      case Rule::Kind::kByte: parts_needed[id] = rule.bytes.none() ? 1 : 0; break;
      case Rule::Kind::kSequence: parts_needed[id] = std::ssize(rule.parts); break;
      case Rule::Kind::kChoice: parts_needed[id] = 1; break;
      case Rule::Kind::kRepeat: parts_needed[id] = rule.min > 0 ? 1 : 0; break;
    }
    if (parts_needed[id] == 0) found.push_back(id);
  }
  while (!found.empty()) {
    const RuleId id = found.back();
    found.pop_back();
    rules_[id].is_possible = true;
    for (const RuleId user : users[id]) {
      if (--parts_needed[user] == 0) found.push_back(user);
    }
  }
}

Result<Grammar> Rules::finish(RuleId root) && {
  root_ = root;
  find_possible();
  if (!rules_[root].is_possible) return Status(kInvalid, "no value satisfies the schema");
  return Grammar(std::make_shared<const Rules>(std::move(*this)));
}

}  // namespace keel::grammar
