#include <algorithm>
#include <cmath>

#include "jinja/builtins.h"
#include "jinja/failure.h"
#include "jinja/printing.h"

namespace keel::jinja {
namespace {

Value calculate_reals(std::string_view symbol, double a, double b) {
  if (symbol == "+") return a + b;
  if (symbol == "-") return a - b;
  if (symbol == "*") return a * b;
  if (symbol == "**") return std::pow(a, b);
  if (b == 0) fail("division by zero");
  if (symbol == "/") return a / b;
  const double rest = std::fmod(a, b);
  const double remainder = rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
  return symbol == "%" ? remainder : std::round((a - remainder) / b);
}

Value calculate_integers(std::string_view symbol, std::int64_t a, std::int64_t b) {
  if (symbol == "/" || (symbol == "**" && b < 0))
    return calculate_reals(symbol, static_cast<double>(a), static_cast<double>(b));
  std::int64_t result = 1;
  bool overflows = false;
  if (symbol == "+") {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (symbol == "-") {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (symbol == "*") {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else if (symbol == "**") {
    spend(static_cast<std::size_t>(b));
    for (; b > 0 && !overflows; --b) overflows = __builtin_mul_overflow(result, a, &result);
  } else if (b == 0) {
    fail("division by zero");
  } else if (b == -1) {
    return calculate_integers("*", a, symbol == "%" ? 0 : -1);
  } else {
    const bool rounds_down = a % b != 0 && (a < 0) != (b < 0);
    result = symbol == "%" ? a % b + (rounds_down ? b : 0) : a / b - (rounds_down ? 1 : 0);
  }
  if (overflows) beyond_limit("bits in a number", 64);
  return result;
}

Value repeat(const Value& value, std::int64_t times) {
  Text string;
  List list;
  for (; times > 0 && value.truth(); --times) {
    spend(value.is<List>() ? value.as<List>()->size() : 1);
    if (value.is<Text>()) string.append(value.text());
    if (value.is<List>()) list.insert(list.end(), value.as<List>()->begin(), value.as<List>()->end());
  }
  return value.is<Text>() ? Value(std::move(string)) : Value(std::move(list));
}

bool contains(const Value& whole, const Value& part) {
  if (whole.is<Text>()) return whole.text().find(part.text().view()) != std::string::npos;
  if (whole.is<Dict>()) return find(*whole.as<Dict>(), part) != nullptr;
  return std::ranges::any_of(*whole.items(), [&](const Value& item) { return equal(item, part); });
}

}  // namespace

Value calculate(std::string_view symbol, const Value& a, const Value& b) {
  if (symbol == "~" || (symbol == "+" && a.is<Text>() && b.is<Text>())) {
    Text joined = to_text(a);
    print(b, joined);
    return joined;
  }
  if (a.integer() && b.integer()) return calculate_integers(symbol, a.whole(), b.whole());
  if (a.number() && b.number()) return calculate_reals(symbol, *a.number(), *b.number());
  if (symbol == "+" && a.is<List>() && b.is<List>()) {
    List joined = *a.as<List>();
    joined.insert(joined.end(), b.as<List>()->begin(), b.as<List>()->end());
    return joined;
  }
  if (symbol == "*" && b.integer() && (a.is<Text>() || a.is<List>())) return repeat(a, b.whole());
  if (symbol == "*" && a.integer() && (b.is<Text>() || b.is<List>())) return repeat(b, a.whole());
  if (symbol == "%" && a.is<Text>()) unsupported("formatting of strings with", symbol);
  fail("'{}' cannot take {} and {}", symbol, a.kind(), b.kind());
}

bool compare(std::string_view symbol, const Value& a, const Value& b) {
  if (symbol == "==" || symbol == "!=") return equal(a, b) == (symbol == "==");
  if (symbol == "in" || symbol == "not in") return contains(b, a) == (symbol == "in");
  return (symbol.starts_with('<') ? less(a, b) : less(b, a)) || (symbol.ends_with('=') && equal(a, b));
}

Value slice(const Value& value, const Value& begin, const Value& end, const Value& step) {
  if (!value.is<Text>() && !value.is<List>()) fail("{} cannot be sliced", value.kind());
  const std::vector<std::uint32_t> borders =
      value.is<Text>() ? value.text().borders() : std::vector<std::uint32_t>();
  const std::int64_t size = value.is<Text>() ? std::ssize(borders) - 1 : std::ssize(*value.as<List>());
  const std::int64_t stride = step.is<None>() ? 1 : std::clamp(step.whole(), -size - 1, size + 1);
  if (stride == 0) fail("a slice's step is 0");
  const std::int64_t lowest = stride > 0 ? 0 : -1;
  const auto bound = [&](const Value& given, bool is_high) {
    if (given.is<None>()) return is_high ? size + lowest : lowest;
    return std::clamp(given.whole() < 0 ? given.whole() + size : given.whole(), lowest, size + lowest);
  };
  Text string;
  List list;
  for (std::int64_t i = bound(begin, stride < 0), last = bound(end, stride > 0);
       stride > 0 ? i < last : i > last; i += stride) {
    if (value.is<Text>()) string.append(value.text(), borders[i], borders[i + 1] - borders[i]);
    if (value.is<List>()) list.push_back((*value.as<List>())[i]);
  }
  return value.is<Text>() ? Value(std::move(string)) : Value(std::move(list));
}

bool apply_test(std::string_view name, const Value& value, const Arguments& arguments) {
  constexpr std::pair<std::string_view, std::string_view> kComparisons[] = {
      {"eq", "=="}, {"equalto", "=="}, {"ne", "!="},         {"lt", "<"},  {"lessthan", "<"},
      {"le", "<="}, {"gt", ">"},       {"greaterthan", ">"}, {"ge", ">="}, {"in", "in"}};
  for (const auto& [word, symbol] : kComparisons) {
    if (name == word || name == symbol) return compare(symbol, value, arguments.get(0, "other"));
  }
  if (name == "defined" || name == "undefined") return value.is<Undefined>() == (name == "undefined");
  if (name == "true" || name == "false") return value.is<bool>() && value.truth() == (name == "true");
  if (name == "none") return value.is<None>();
  if (name == "boolean") return value.is<bool>();
  if (name == "integer") return value.is<std::int64_t>();
  if (name == "float") return value.is<double>();
  if (name == "number") return value.number().has_value();
  if (name == "string") return value.is<Text>();
  if (name == "mapping") return value.is<Dict>();
  if (name == "callable") return value.is<Macro>() || value.is<Builtin>() || value.is<Undefined>();
  if (name == "iterable" || name == "sequence")
    return value.is<Text>() || value.is<List>() || value.is<Dict>() || value.is<Undefined>();
  if (name == "odd" || name == "even") return (value.whole() % 2 == 0) == (name == "even");
  if (name == "divisibleby") return !calculate("%", value, arguments.get(0, "num")).truth();
  unsupported("test", name);
}

}  // namespace keel::jinja
