#include <algorithm>
#include <cmath>

#include "base/strings.h"
#include "jinja/builtins.h"
#include "jinja/failure.h"
#include "jinja/printing.h"

namespace keel::jinja {
namespace {

using Filter = Value (*)(std::string_view name, const Value& value, const Arguments& arguments);

/// `path` is a name, names with dots, a number, or none.
Value attribute(Value value, const Value& path) {
  if (!path.is<Text>()) return path.is<None>() ? value : value.at(path);
  spend_on_bytes(16 * path.text().size());
  for (const std::string_view part : split(path.text().view(), '.')) {
    const auto index = parse_number<std::int64_t>(part);
    value = index ? value.at(Value(*index)) : value.at(part);
  }
  return value;
}

Arguments after_first(const Arguments& arguments, std::size_t count) {
  const List& all = arguments.positional;
  return {List(all.begin() + std::min(count, all.size()), all.end()), arguments.named};
}

Value without_case(const Value& value, const Value& keeps_case) {
  return value.is<Text>() && !keeps_case.truth() ? call_string_method("lower", value.text(), {}) : value;
}

Text spaces(const Value& width) {
  return width.is<Text>() ? width.text() : calculate("*", Text(" "), width).text();
}

Value tojson(std::string_view name, const Value& value, const Arguments& arguments) {
  arguments.allow(name, {"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonStyle style{.ascii = arguments.get(0, "ensure_ascii").truth(),
                  .sorted = arguments.get(3, "sort_keys").truth()};
  if (const Value indent = arguments.get(1, "indent", None{}); !indent.is<None>()) {
    style.indent = spaces(indent);
    style.after_item = Text(",");
  }
  if (const Value separators = arguments.get(2, "separators"); separators.truth()) {
    style.after_item = separators.at(count_value(0)).text();
    style.after_key = separators.at(count_value(1)).text();
  }
  spend_on_bytes((style.indent ? style.indent->size() : 0) + style.after_item.size() +
                 style.after_key.size());
  return to_json(value, style);
}

Value select_items(std::string_view name, const Value& value, const Arguments& arguments) {
  const std::size_t paths = name.ends_with("attr") ? 1 : 0;
  const Value test = arguments.get(paths, "");
  const Arguments rest = after_first(arguments, paths + 1);
  List kept;
  for (const auto items = value.truth() ? value.items() : Value().items(); const Value& item : *items) {
    spend(1);
    const Value subject = paths > 0 ? attribute(item, arguments.get(0, "")) : item;
    const bool holds = test.is<Undefined>() ? subject.truth() : apply_test(test.text().view(), subject, rest);
    if (holds == name.starts_with("select")) kept.push_back(item);
  }
  return kept;
}

Value map(std::string_view /*name*/, const Value& value, const Arguments& arguments) {
  const Arguments rest = after_first(arguments, 1);
  List mapped;
  for (const auto items = value.truth() ? value.items() : Value().items(); const Value& item : *items) {
    spend(1);
    const bool by_filter = !arguments.positional.empty();
    const Value result = by_filter ? apply_filter(arguments.positional[0].text().view(), item, rest)
                                   : attribute(item, arguments.get(0, "attribute"));
    mapped.push_back(!by_filter && result.is<Undefined>() ? arguments.get(1, "default") : result);
  }
  return mapped;
}

Value join_items(std::string_view name, const Value& value, const Arguments& arguments) {
  arguments.allow(name, {"d", "attribute"});
  List texts;
  for (const auto items = value.items(); const Value& item : *items)
    texts.emplace_back(to_text(attribute(item, arguments.get(1, "attribute", None{}))));
  return call_string_method("join", to_text(arguments.get(0, "d")), {{std::move(texts)}});
}

Value sorted(const List& items, const Value& path, const Value& keeps_case, bool reversed) {
  Dict keyed;
  for (const Value& item : items) keyed.emplace_back(without_case(attribute(item, path), keeps_case), item);
  const auto is_nan = [](const auto& entry) { return std::isnan(entry.first.number().value_or(0)); };
  if (std::ranges::any_of(keyed, is_nan)) fail("NaN cannot be sorted");
  return call_method("values", sorted_by_key(keyed, reversed), {});
}

Value sort(std::string_view name, const Value& value, const Arguments& arguments) {
  if (name == "dictsort") {
    arguments.allow(name, {"case_sensitive"});
    return sorted(*call_method("items", value, {}).items(), count_value(0),
                  arguments.get(0, "case_sensitive"), false);
  }
  if (name != "sort") {
    arguments.allow(name, {"case_sensitive", "attribute"});
    return sorted(*value.items(), arguments.get(1, "attribute", None{}), arguments.get(0, "case_sensitive"),
                  name == "max")
        .at(count_value(0));
  }
  arguments.allow(name, {"reverse", "case_sensitive", "attribute"});
  return sorted(*value.items(), arguments.get(2, "attribute", None{}), arguments.get(1, "case_sensitive"),
                arguments.get(0, "reverse").truth());
}

Value unique(std::string_view name, const Value& value, const Arguments& arguments) {
  arguments.allow(name, {"case_sensitive", "attribute"});
  Dict seen;
  for (const auto items = value.items(); const Value& item : *items) {
    const Value key = without_case(attribute(item, arguments.get(1, "attribute", None{})),
                                   arguments.get(0, "case_sensitive"));
    if (find(seen, key) == nullptr) seen.emplace_back(key, item);
  }
  return call_method("values", std::move(seen), {});
}

Value indent(std::string_view name, const Value& value, const Arguments& arguments) {
  arguments.allow(name, {"width", "first", "blank"});
  const Text margin = spaces(arguments.get(0, "width", std::int64_t{4}));
  const auto lines = call_string_method("split", value.text(), {{Text("\n")}}).items();
  Text out;
  for (const Value& line : *lines) {
    const bool is_first = &line == lines->data();
    if (!is_first) out.append("\n");
    if (is_first ? arguments.get(1, "first").truth() : line.truth() || arguments.get(2, "blank").truth())
      out.append(margin);
    out.append(line.text());
  }
  return out;
}

Value to_number(std::string_view name, const Value& value, const Arguments& arguments) {
  arguments.allow(name, {"default"});
  if (name == "int" && value.integer()) return value.whole();
  if (value.is<Text>()) spend_on_bytes(value.text().size());
  const auto real = value.is<Text>() ? parse_number<double>(trim(value.text().view())) : value.number();
  if (name == "float") return real ? *real : arguments.get(0, "default", 0.0);
  return real && std::abs(*real) < 0x1p63 ? static_cast<std::int64_t>(*real)
                                          : arguments.get(0, "default", std::int64_t{0});
}

Value or_default(std::string_view name, const Value& value, const Arguments& arguments) {
  arguments.allow(name, {"default_value", "boolean"});
  const bool is_missing = arguments.get(1, "boolean").truth() ? !value.truth() : value.is<Undefined>();
  return is_missing ? arguments.get(0, "default_value", Text()) : value;
}

Value as_string_method(std::string_view name, const Value& value, const Arguments& arguments) {
  return call_string_method(name == "trim" ? "strip" : name, to_text(value), arguments);
}

Value without_arguments(std::string_view name, const Value& value, const Arguments& arguments) {
  arguments.allow(name, {});
  if (name == "string" || name == "safe") return value.is<Text>() ? value : to_text(value);
  if (name == "items") return value.is<Undefined>() ? List() : call_method(name, value, {});
  if (name == "abs") return less(value, count_value(0)) ? calculate("-", count_value(0), value) : value;
  if (name == "length" || name == "count")
    return count_value(value.is<Text>() ? value.text().borders().size() - 1 : value.items()->size());
  const Value sequence = value.is<List>() || (value.is<Text>() && name != "list") ? value : *value.items();
  if (name == "reverse") return slice(sequence, None{}, None{}, std::int64_t{-1});
  return name == "list" ? sequence : sequence.at(Value(std::int64_t{name == "first" ? 0 : -1}));
}

constexpr std::pair<std::string_view, Filter> kFilters[] = {
    {" abs count first items last length list reverse safe string ", without_arguments},
    {" capitalize lower replace title trim upper ", as_string_method},
    {" reject rejectattr select selectattr ", select_items},
    {" dictsort max min sort ", sort},
    {" d default ", or_default},
    {" float int ", to_number},
    {" indent ", indent},
    {" join ", join_items},
    {" map ", map},
    {" tojson ", tojson},
    {" unique ", unique},
};

}  // namespace

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  spend(4);
  const std::string word = fmt::format(" {} ", name.substr(0, 32));
  for (const auto& [names, filter] : kFilters) {
    if (name.find(' ') == std::string_view::npos && names.find(word) != std::string_view::npos)
      return filter(name, value, arguments);
  }
  unsupported("filter", name);
}

}  // namespace keel::jinja
