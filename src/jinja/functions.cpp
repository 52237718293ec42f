#include <algorithm>
#include <array>
#include <ctime>

#include "jinja/builtins.h"
#include "jinja/failure.h"
#include "jinja/printing.h"

namespace keel::jinja {
namespace {

List range_of(const Arguments& arguments) {
  constexpr std::size_t kLongest = 100'000;  // As in Jinja's sandbox.
  const bool has_start = arguments.positional.size() > 1;
  const std::int64_t end = arguments.get(has_start ? 1 : 0, "stop").whole();
  const std::int64_t step = arguments.get(2, "step", std::int64_t{1}).whole();
  if (step == 0) fail("a range's step is 0");
  List numbers;
  for (std::int64_t next = has_start ? arguments.positional[0].whole() : 0;
       step > 0 ? next < end : next > end;) {
    if (numbers.size() == kLongest) beyond_limit("numbers in a range", kLongest);
    numbers.emplace_back(next);
    if (__builtin_add_overflow(next, step, &next)) break;
  }
  return numbers;
}

Text time_now(const Text& format) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 256> out{};
  spend(out.size() + format.size());
  const Author author = format.size() > 0 ? format.author(0) : Author::kTemplate;
  return Text({out.data(), std::strftime(out.data(), out.size(), std::string(format.view()).c_str(), &local)},
              author);
}

}  // namespace

void Arguments::allow(std::string_view function, std::initializer_list<std::string_view> names) const {
  if (positional.size() > names.size())
    unsupported(fmt::format("argument number {} of", positional.size()), function);
  for (const auto& [name, value] : named) {
    if (std::ranges::count(names, name.text().view()) == 0)
      unsupported(fmt::format("argument {} of", printable(name.text().view())), function);
  }
}

Value call_function(std::string_view name, const Arguments& arguments) {
  if (name == "range") return range_of(arguments);
  if (name == "strftime_now") return time_now(arguments.get(0, "format").text());
  if (name == "raise_exception") {
    throw Failure{error(kInvalid, "it refuses the conversation: {}",
                        printable(to_text(arguments.get(0, "message")).view()))};
  }
  const Value first = arguments.positional.empty() ? Dict() : arguments.positional[0];
  if (!first.is<Dict>()) fail("{} takes a dictionary, not {}", name, first.kind());
  Dict members = *first.as<Dict>();
  for (const auto& [key, value] : arguments.named) set(members, key, value);
  return members;
}

Value call_method(std::string_view name, const Value& value, const Arguments& arguments) {
  if (value.is<Text>()) return call_string_method(name, value.text(), arguments);
  if (value.is<Undefined>() || value.is<None>()) fail("{} has no method '{}'", value.kind(), printable(name));
  const Dict* dict = value.as<Dict>();
  if (dict == nullptr || (name != "get" && name != "items" && name != "keys" && name != "values"))
    unsupported("method", name);
  if (name == "get") {
    const Value* found = find(*dict, arguments.get(0, "key"));
    return found != nullptr ? *found : arguments.get(1, "default", None{});
  }
  List list;
  for (const auto& [key, member] : *dict)
    list.push_back(name == "keys" ? key : name == "values" ? member : List{key, member});
  return list;
}

}  // namespace keel::jinja
