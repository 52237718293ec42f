#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "jinja/text.h"

namespace keel::jinja {

class Value;
struct Statement;
using List = std::vector<Value>;
using Dict = std::vector<std::pair<Value, Value>>;  ///< In the order of insertion.

struct Undefined {
  std::string_view name;  ///< Points into the template.
};
struct None {};
/// The only value that changes. It belongs to the rendering, so one that holds itself does not leak.
struct Namespace {
  Dict* members;
};
struct Macro {
  const Statement* definition;
};
struct Builtin {
  std::string_view name;
};

/// A value as Python has them; a tuple is a list. Copies are cheap, and its size and depth are within limits.
class Value {
 public:
  Value() = default;
  template <class Simple>
  requires std::is_same_v<Simple, bool> || std::is_same_v<Simple, std::int64_t> ||
      std::is_same_v<Simple, double> || std::is_same_v<Simple, Undefined> || std::is_same_v<Simple, None> ||
      std::is_same_v<Simple, Namespace> || std::is_same_v<Simple, Macro> || std::is_same_v<Simple, Builtin>
      Value(Simple simple) : held_(simple) {}
  Value(Text text);
  Value(List list);
  Value(Dict dict);

  /// Null if it is something else.
  template <class T>
  const T* as() const {
    if constexpr (std::is_same_v<T, Text> || std::is_same_v<T, List> || std::is_same_v<T, Dict>) {
      const auto* shared = std::get_if<std::shared_ptr<const T>>(&held_);
      return shared != nullptr ? shared->get() : nullptr;
    } else {
      return std::get_if<T>(&held_);
    }
  }
  template <class T>
  bool is() const {
    return as<T>() != nullptr;
  }

  /// As in Python, true and false are numbers.
  std::optional<std::int64_t> integer() const;
  std::optional<double> number() const;
  bool truth() const;
  /// "a string", "the undefined 'x'".
  std::string kind() const;

  // These fail for a value of another kind.
  const Text& text() const;
  std::int64_t whole() const;

  /// What a loop goes through: a list's items, a dictionary's keys, a string's characters, or nothing.
  std::shared_ptr<const List> items() const;
  /// `value[key]`; undefined if there is none.
  Value at(const Value& key) const;
  Value at(std::string_view name) const;

 private:
  void contain(const Value& part);

  std::variant<Undefined, None, bool, std::int64_t, double, std::shared_ptr<const Text>,
               std::shared_ptr<const List>, std::shared_ptr<const Dict>, Namespace, Macro, Builtin>
      held_;
  std::uint32_t weight_ = 1;  ///< About its bytes, counting a shared part each time.
  std::uint32_t depth_ = 0;
};

inline Value count_value(std::size_t count) { return static_cast<std::int64_t>(count); }

bool equal(const Value& a, const Value& b);
/// Of numbers, strings or lists.
bool less(const Value& a, const Value& b);

/// Equal keys keep their order.
Dict sorted_by_key(const Dict& dict, bool reversed = false);

/// Null if absent.
const Value* find(const Dict& dict, const Value& key);
const Value* find(const Dict& dict, std::string_view name);
void set(Dict& dict, const Value& key, Value value);

}  // namespace keel::jinja
