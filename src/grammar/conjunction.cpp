#include "grammar/conjunction.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/strings.h"
#include "grammar/keywords.h"

namespace keel::grammar {
namespace {

std::set<std::string> spellings_of(const std::vector<Json>& values) {
  std::set<std::string> spellings;
  for (const Json& value : values) spellings.insert(spelling_of(value));
  return spellings;
}

std::int32_t count_in(const Json& count, std::int32_t fallback) {
  return static_cast<std::int32_t>(std::min<double>(count.real().value_or(fallback), kUnbounded));
}

/// About the work of reading a schema, without the schemas inside it.
std::size_t own_size(const Json& schema) {
  std::size_t size = (schema["enum"].text().size() + schema["const"].text().size()) / 8;
  for (const auto& member : schema.members())
    size += 1 + member.second.elements().size() +
            (member.first == "$ref" ? member.second.string()->size() / 8 : 0);
  return size + 1;
}

/// Before 2020, `items` could be the list, and `additionalItems` was then the rest.
Json listed_items(const Json& schema) {
  return schema["items"].is_array() ? schema["items"] : schema["prefixItems"];
}
Json other_items(const Json& schema) {
  return schema["items"].is_array() ? schema["additionalItems"] : schema["items"];
}

}  // namespace

Status Budget::spend(std::size_t steps) {
  constexpr std::size_t kMostSteps = 2'000'000;
  spent_ += steps;
  if (spent_ <= kMostSteps) return {};
  return error(StatusCode::kOutOfRange, "the schema is too complex: it takes over {} steps to compile",
               kMostSteps);
}

std::string spelling_of(const Json& value) {
  return type_of(value) == kInteger ? fmt::format("{:.0f}", exact_value(value).value_or(0) + 0)
                                    : value.text();
}

unsigned type_of(const Json& value) {
  if (const std::optional<double> number = value.real())
    return std::floor(*number) == *number ? kInteger : kFraction;
  if (value.boolean()) return kBoolean;
  if (value.string()) return kString;
  if (value.is_null()) return kNull;
  return value.is_array() ? kArray : kObject;
}

std::optional<Exact> exact_value(const Json& value) {
  if (const std::optional<std::int64_t> whole = value.integer()) return static_cast<Exact>(*whole);
  if (!value.real()) return std::nullopt;
  const std::optional<std::uint64_t> large = parse_number<std::uint64_t>(value.text());
  return large ? static_cast<Exact>(*large) : *value.real();
}

Status Conjunction::add(const Subschema& schema, Budget& budget) {
  constexpr std::size_t kMostParts = 256;
  KEEL_TRY(check_keywords(schema, budget));
  const Json& json = schema.json;
  if (json.boolean() == false) types = 0;
  const auto is_it = [&](const Subschema& part) { return &part.json.value() == &json.value(); };
  if (!json.is_object() || std::ranges::any_of(parts_, is_it)) return budget.spend(1);
  if (parts_.size() == kMostParts)
    return error(StatusCode::kOutOfRange, "more than {} parts of the schema apply to one value", kMostParts);
  parts_.push_back(schema);
  KEEL_TRY(budget.spend(own_size(json) + (values ? values->size() : 0)));
  narrow(json);
  if (json.contains("$ref")) {
    KEEL_ASSIGN(const Subschema target, follow_reference(schema));
    KEEL_TRY(add(target, budget));
  }
  for (const Json& part : json["allOf"].elements()) KEEL_TRY(add(schema.inner(part), budget));
  for (const std::string_view keyword : {"anyOf", "oneOf"}) {
    if (!json.contains(keyword)) continue;
    Disjunction& disjunction = disjunctions.emplace_back(Disjunction{{}, keyword == "oneOf"});
    for (const Json& branch : json[keyword].elements()) disjunction.branches.push_back(schema.inner(branch));
  }
  return {};
}

void Conjunction::narrow(const Json& schema) {
  for (const auto& member : schema.members()) described_types |= types_described_by(member.first);
  if (schema.contains("type")) types &= types_named_in(schema["type"]);
  if (schema.contains("enum")) keep_values(schema["enum"].elements());
  if (schema.contains("const")) keep_values({schema["const"]});
  if (const auto bound = exact_value(schema["minimum"])) range.raise_min(*bound, false);
  if (const auto bound = exact_value(schema["exclusiveMinimum"])) range.raise_min(*bound, true);
  if (const auto bound = exact_value(schema["maximum"])) range.lower_max(*bound, false);
  if (const auto bound = exact_value(schema["exclusiveMaximum"])) range.lower_max(*bound, true);
  const auto limit = [&](Bounds& bounds, std::string_view least, std::string_view most) {
    bounds = {std::max(bounds.min, count_in(schema[least], 0)),
              std::min(bounds.max, count_in(schema[most], kUnbounded))};
  };
  limit(length, "minLength", "maxLength");
  limit(items, "minItems", "maxItems");
  limit(properties, "minProperties", "maxProperties");
  has_unique_items = has_unique_items || schema["uniqueItems"].boolean() == true;
  if (schema.contains("not")) types = 0;
  for (const Json& name : schema["required"].elements()) required.insert(*name.string());
}

void Conjunction::keep_values(std::vector<Json> listed) {
  if (values) {
    const std::set<std::string> earlier = spellings_of(*values);
    std::erase_if(listed, [&](const Json& value) { return !earlier.contains(spelling_of(value)); });
  }
  unsigned their_types = 0;
  for (const Json& value : listed) their_types |= type_of(value);
  types &= their_types;
  values = std::move(listed);
}

std::vector<Subschema> Conjunction::all(std::string_view keyword) const {
  std::vector<Subschema> found;
  for (const Subschema& part : parts_) {
    if (part.json.contains(keyword)) found.push_back(part.inner(part.json[keyword]));
  }
  return found;
}

std::vector<Subschema> Conjunction::of_member(std::optional<std::string_view> name) const {
  std::vector<Subschema> found;
  for (const Subschema& part : parts_) {
    if (const Json listed = part.json["properties"]; name && listed.contains(*name)) {
      found.push_back(part.inner(listed[*name]));
    } else if (part.json.contains("additionalProperties")) {
      found.push_back(part.inner(part.json["additionalProperties"]));
    }
  }
  return found;
}

std::vector<std::vector<Subschema>> Conjunction::of_listed_items() const {
  std::size_t count = 0;
  for (const Subschema& part : parts_) count = std::max(count, listed_items(part.json).elements().size());
  std::vector<std::vector<Subschema>> listed(count);
  for (const Subschema& part : parts_) {
    std::vector<Json> own = listed_items(part.json).elements();
    if (const Json other = other_items(part.json); !other.is_null()) own.resize(count, other);
    for (std::size_t i = 0; i < own.size(); ++i) listed[i].push_back(part.inner(own[i]));
  }
  return listed;
}

std::vector<Subschema> Conjunction::of_other_items() const {
  std::vector<Subschema> found;
  for (const Subschema& part : parts_) {
    if (const Json other = other_items(part.json); !other.is_null()) found.push_back(part.inner(other));
  }
  return found;
}

bool Conjunction::has_other_values_than(const Conjunction& other) const {
  const unsigned common = types & other.types;
  if (common == 0) return true;
  if (!values || !other.values || (common & (kArray | kObject)) != 0) return false;
  const std::set<std::string> own = spellings_of(*values);
  return std::ranges::none_of(*other.values,
                              [&](const Json& value) { return own.contains(spelling_of(value)); });
}

Result<bool> Conjunction::excludes(const Conjunction& other, Budget& budget) const {
  KEEL_TRY(budget.spend(1 + required.size() + (values ? values->size() : 0) +
                        (other.values ? other.values->size() : 0)));
  if (has_other_values_than(other)) return true;
  if ((types & other.types) != kObject) return false;
  for (const auto& [first, second] : {std::pair(this, &other), {&other, this}}) {
    for (const std::string_view name : first->required) {
      Conjunction needed;
      Conjunction allowed;
      for (const Subschema& part : first->of_member(name)) KEEL_TRY(needed.add(part, budget));
      for (const Subschema& part : second->of_member(name)) KEEL_TRY(allowed.add(part, budget));
      if (needed.has_other_values_than(allowed)) return true;
    }
  }
  return false;
}

}  // namespace keel::grammar
