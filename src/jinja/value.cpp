#include "jinja/value.h"

#include <algorithm>
#include <map>

#include "jinja/failure.h"

namespace keel::jinja {

Value::Value(Text text) : weight_(static_cast<std::uint32_t>(text.size()) + 1) {
  spend(4);
  held_ = std::make_shared<const Text>(std::move(text));
}

Value::Value(List list) {
  for (const Value& item : list) contain(item);
  held_ = std::make_shared<const List>(std::move(list));
}

Value::Value(Dict dict) {
  for (const auto& [key, item] : dict) {
    contain(key);
    contain(item);
  }
  held_ = std::make_shared<const Dict>(std::move(dict));
}

void Value::contain(const Value& part) {
  spend(1);
  weight_ += part.weight_ + 8;
  depth_ = std::max(depth_, part.depth_ + 1);
  if (weight_ > 4 * kMaxBytes) beyond_limit("bytes in one list or dictionary", 4 * kMaxBytes);
  if (depth_ > kMaxDepth) beyond_limit("levels of nesting", kMaxDepth);
}

std::optional<std::int64_t> Value::integer() const {
  if (const bool* flag = as<bool>()) return *flag ? 1 : 0;
  return is<std::int64_t>() ? std::optional(*as<std::int64_t>()) : std::nullopt;
}

std::optional<double> Value::number() const {
  if (const auto exact = integer()) return static_cast<double>(*exact);
  return is<double>() ? std::optional(*as<double>()) : std::nullopt;
}

bool Value::truth() const {
  if (const auto real = number()) return *real != 0;
  if (is<Text>()) return as<Text>()->size() > 0;
  if (is<List>()) return !as<List>()->empty();
  if (is<Dict>()) return !as<Dict>()->empty();
  return !is<Undefined>() && !is<None>();
}

std::string Value::kind() const {
  if (const auto* absent = as<Undefined>())
    return absent->name.empty() ? "an undefined value"
                                : fmt::format("the undefined '{}'", printable(absent->name));
  if (is<None>()) return "none";
  if (number()) return "a number";
  if (is<Text>()) return "a string";
  if (is<List>()) return "a list";
  if (is<Dict>()) return "a dictionary";
  return is<Namespace>() ? "a namespace" : "a function";
}

const Text& Value::text() const {
  if (!is<Text>()) fail("a string is needed, not {}", kind());
  return *as<Text>();
}

std::int64_t Value::whole() const {
  if (!integer()) fail("a whole number is needed, not {}", kind());
  return *integer();
}

std::shared_ptr<const List> Value::items() const {
  if (is<List>()) return std::get<std::shared_ptr<const List>>(held_);
  List list;
  if (const auto* dict = as<Dict>()) {
    spend(dict->size());
    for (const auto& [key, item] : *dict) list.push_back(key);
  } else if (const auto* string = as<Text>()) {
    const std::vector<std::uint32_t> borders = string->borders();
    for (std::size_t i = 1; i < borders.size(); ++i)
      list.emplace_back(string->part(borders[i - 1], borders[i] - borders[i - 1]));
  } else if (!is<Undefined>()) {
    fail("{} has no items", kind());
  }
  return std::make_shared<const List>(std::move(list));
}

Value Value::at(std::string_view name) const {
  if (is<Undefined>()) fail("{} has no member '{}'", kind(), printable(name));
  const Dict* dict = is<Namespace>() ? as<Namespace>()->members : as<Dict>();
  const Value* found = dict != nullptr ? find(*dict, name) : nullptr;
  return found != nullptr ? *found : Undefined{};
}

Value Value::at(const Value& key) const {
  if (key.is<Text>()) return at(key.text().view());
  if (is<Undefined>()) fail("{} has no items", kind());
  if (const auto* dict = as<Dict>()) {
    const Value* found = find(*dict, key);
    return found != nullptr ? *found : Undefined{};
  }
  if (!key.integer() || !(is<List>() || is<Text>())) return {};
  const std::vector<std::uint32_t> borders = is<Text>() ? text().borders() : std::vector<std::uint32_t>();
  const std::int64_t size = is<Text>() ? std::ssize(borders) - 1 : std::ssize(*as<List>());
  const std::int64_t index = key.whole() < 0 ? key.whole() + size : key.whole();
  if (index < 0 || index >= size) return {};
  return is<Text>() ? text().part(borders[index], borders[index + 1] - borders[index]) : (*as<List>())[index];
}

bool equal(const Value& a, const Value& b) {
  spend(1);
  if (a.integer() && b.integer()) return a.integer() == b.integer();
  if (a.number() || b.number()) return a.number() == b.number();
  if (a.is<Text>() && b.is<Text>()) {
    spend(std::min(a.text().size(), b.text().size()) / kBytesPerStep);
    return a.text().view() == b.text().view();
  }
  if (a.is<List>() && b.is<List>()) return std::ranges::equal(*a.as<List>(), *b.as<List>(), equal);
  if (a.is<Dict>() && b.is<Dict>()) {
    return a.as<Dict>()->size() == b.as<Dict>()->size() &&
           std::ranges::all_of(*a.as<Dict>(), [&](const auto& member) {
             const Value* other = find(*b.as<Dict>(), member.first);
             return other != nullptr && equal(member.second, *other);
           });
  }
  if (a.is<Namespace>() && b.is<Namespace>()) return a.as<Namespace>()->members == b.as<Namespace>()->members;
  return (a.is<None>() && b.is<None>()) || (a.is<Undefined>() && b.is<Undefined>());
}

bool less(const Value& a, const Value& b) {
  spend(1);
  if (a.integer() && b.integer()) return a.whole() < b.whole();
  if (a.number() && b.number()) return *a.number() < *b.number();
  if (a.is<List>() && b.is<List>()) {
    const List& left = *a.as<List>();
    const List& right = *b.as<List>();
    const auto [x, y] = std::ranges::mismatch(left, right, equal);
    return y != right.end() && (x == left.end() || less(*x, *y));
  }
  if (!a.is<Text>() || !b.is<Text>()) fail("{} cannot be compared with {}", a.kind(), b.kind());
  spend(std::min(a.text().size(), b.text().size()) / kBytesPerStep);
  return a.text().view() < b.text().view();
}

const Value* find(const Dict& dict, std::string_view name) {
  spend(dict.size() * (1 + name.size() / kBytesPerStep) / 4);
  for (const auto& [key, value] : dict) {
    if (key.is<Text>() && key.text().view() == name) return &value;
  }
  return nullptr;
}

Dict sorted_by_key(const Dict& dict, bool reversed) {
  const auto before = [=](const Value& a, const Value& b) { return reversed ? less(b, a) : less(a, b); };
  std::multimap<Value, Value, decltype(before)> ordered(before);
  for (const auto& member : dict) ordered.insert(member);
  return {ordered.begin(), ordered.end()};
}

const Value* find(const Dict& dict, const Value& key) {
  if (key.is<Text>()) return find(dict, key.text().view());
  for (const auto& [own, value] : dict) {
    if (equal(own, key)) return &value;
  }
  return nullptr;
}

void set(Dict& dict, const Value& key, Value value) {
  const Value* known = find(dict, key);
  if (known == nullptr) {
    dict.emplace_back(key, std::move(value));
  } else {
    *const_cast<Value*>(known) = std::move(value);
  }
}

}  // namespace keel::jinja
