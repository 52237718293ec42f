#include "models/hf/flatten.h"

#include <cmath>

namespace keel::models {
namespace {

void add_list(const Json& list, const std::string& key, formats::Metadata& flat) {
  const std::vector<Json> elements = list.elements();
  std::vector<double> numbers;
  std::vector<std::string> texts;
  for (const Json& element : elements) {
    if (const auto number = element.real()) numbers.push_back(*number);
    // The parser reads Python's Infinity as null, and transformers now writes it as an object.
    if (element.is_null() || element["__float__"].string() == "Infinity") numbers.push_back(INFINITY);
    if (const auto text = element.string()) texts.emplace_back(*text);
  }
  if (elements.empty()) return;
  if (numbers.size() == elements.size()) return flat.set(key, numbers);
  if (texts.size() == elements.size()) return flat.set(key, std::move(texts));
  flat.set(key, list.excerpt());
}

}  // namespace

void flatten_value(const Json& value, const std::string& key, formats::Metadata& flat) {
  if (value.is_null()) {
    flat.set(key + ".is_null", true);
  } else if (const auto integer = value.integer()) {
    flat.set(key, *integer);
  } else if (const auto real = value.real()) {
    flat.set(key, *real);
  } else if (const auto flag = value.boolean()) {
    flat.set(key, *flag);
  } else if (const auto text = value.string()) {
    flat.set(key, *text);
  } else if (value.is_array()) {
    add_list(value, key, flat);
  } else {
    flat.set(key, value.excerpt());
  }
}

formats::Metadata flatten(const Json& object) {
  formats::Metadata flat;
  for (const auto& [name, value] : object.members()) flatten_value(value, std::string(name), flat);
  return flat;
}

}  // namespace keel::models
