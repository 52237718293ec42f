#include "grammar/keywords.h"

#include <algorithm>

#include "base/errors.h"
#include "base/json_value.h"
#include "base/strings.h"

namespace keel::grammar {
namespace {

struct Form {
  std::string_view description;
  bool (*holds)(const Json& value);
};

bool is_schema(const Json& value) { return value.is_object() || value.boolean(); }
bool is_string(const Json& value) { return value.string().has_value(); }
bool is_list_of(const Json& value, bool (*holds)(const Json&)) {
  return value.is_array() && std::ranges::all_of(value.elements(), holds);
}

constexpr Form kAnything = {"", [](const Json&) { return true; }};
constexpr Form kAText = {"a string", is_string};
constexpr Form kANumber = {"a number", [](const Json& value) { return value.real().has_value(); }};
constexpr Form kAStep = {"a number above 0", [](const Json& value) { return value.real() > 0; }};
constexpr Form kAFlag = {"true or false", [](const Json& value) { return value.boolean().has_value(); }};
constexpr Form kACount = {"a count",
                          [](const Json& value) { return type_of(value) == kInteger && value.real() >= 0; }};
constexpr Form kAList = {"an array", [](const Json& value) { return value.is_array(); }};
constexpr Form kAnObject = {"an object", [](const Json& value) { return value.is_object(); }};
constexpr Form kASchema = {"a schema", is_schema};
constexpr Form kSchemas = {"an array of schemas",
                           [](const Json& value) { return is_list_of(value, is_schema); }};
constexpr Form kItems = {"a schema",
                         [](const Json& value) { return is_schema(value) || kSchemas.holds(value); }};
constexpr Form kNames = {"an array of strings",
                         [](const Json& value) { return is_list_of(value, is_string); }};
constexpr Form kTypeNames = {"one or more of JSON's types",
                             [](const Json& value) { return types_named_in(value) != 0; }};

struct Keyword {
  std::string_view name;
  const Form& form;
  unsigned describes = 0;
};

constexpr unsigned kNumber = kInteger | kFraction;
constexpr Keyword kKeywords[] = {
    {"type", kTypeNames},
    {"enum", kAList},
    {"const", kAnything},
    {"$ref", kAText},
    {"allOf", kSchemas},
    {"anyOf", kSchemas},
    {"oneOf", kSchemas},
    {"minimum", kANumber, kNumber},
    {"maximum", kANumber, kNumber},
    {"exclusiveMinimum", kANumber, kNumber},
    {"exclusiveMaximum", kANumber, kNumber},
    {"multipleOf", kAStep, kNumber},
    {"minLength", kACount, kString},
    {"maxLength", kACount, kString},
    {"pattern", kAText, kString},
    {"format", kAText, kString},
    {"items", kItems, kArray},
    {"prefixItems", kSchemas, kArray},
    {"additionalItems", kASchema, kArray},
    {"minItems", kACount, kArray},
    {"maxItems", kACount, kArray},
    {"uniqueItems", kAFlag, kArray},
    {"minProperties", kACount, kObject},
    {"maxProperties", kACount, kObject},
    {"properties", kAnObject, kObject},
    {"required", kNames, kObject},
    {"additionalProperties", kASchema, kObject},
    {"propertyNames", kASchema, kObject},
};

/// These forbid values, in ways that Keel cannot enforce. Any other keyword is an annotation, as the standard
/// says.
constexpr std::string_view kUnsupported[] = {"$dynamicRef",
                                             "$recursiveRef",
                                             "contains",
                                             "dependencies",
                                             "dependentRequired",
                                             "dependentSchemas",
                                             "if",
                                             "not",
                                             "patternProperties",
                                             "unevaluatedItems",
                                             "unevaluatedProperties"};

Status check_keyword(std::string_view name, const Json& value) {
  if (name == "not" && takes_everything(value)) return {};
  if (std::ranges::count(kUnsupported, name) > 0)
    return error(StatusCode::kUnsupported, "the schema's keyword '{}' is not supported", name);
  const Keyword* keyword = std::ranges::find(kKeywords, name, &Keyword::name);
  if (keyword == std::end(kKeywords) || keyword->form.holds(value)) return {};
  return error(kInvalid, "the schema's '{}' must be {}, not {}", name, keyword->form.description,
               value.excerpt());
}

Status check_at_depth(const Subschema& schema, Budget& budget, int depth) {
  constexpr int kDeepest = 64;
  if (!is_schema(schema.json))
    return error(kInvalid, "a schema must be an object or a boolean, not {}", schema.json.excerpt());
  if (budget.checked.contains(&schema.json.value())) return {};
  if (depth > kDeepest)
    return error(kInvalid, "the schema's '$ref' leads in a circle, or over {} times to one value", kDeepest);
  for (const auto& [name, value] : schema.json.sorted_members()) KEEL_TRY(check_keyword(name, value));
  if (schema.json.contains("$ref")) {
    KEEL_ASSIGN(const Subschema target, follow_reference(schema));
    KEEL_TRY(check_at_depth(target, budget, depth + 1));
  }
  for (const std::string_view name : {"allOf", "anyOf", "oneOf"}) {
    for (const Json& part : schema.json[name].elements())
      KEEL_TRY(check_at_depth(schema.inner(part), budget, depth + 1));
  }
  budget.checked.insert(&schema.json.value());
  return {};
}

/// Undoes the escapes of a URI and of a JSON pointer.
std::string pointer_step(std::string_view text) {
  std::string step = percent_decoded(text);
  for (std::size_t i = 0; i + 1 < step.size(); ++i) {
    if (step[i] == '~' && (step[i + 1] == '0' || step[i + 1] == '1'))
      step.replace(i, 2, 1, step[i + 1] == '0' ? '~' : '/');
  }
  return step;
}

JsonValue pruned(const Subschema& schema) {
  const Json& json = schema.json;
  if (!json.is_object()) return json.boolean() != false;
  JsonValue kept = JsonValue::object();
  for (const auto& [name, value] : json.members()) {
    if (!check_keyword(name, value).ok() || (name == "$ref" && !follow_reference(schema).ok())) continue;
    if (name == "additionalProperties" && json.contains("patternProperties")) continue;
    JsonValue& copy = kept[std::string(name)] = value.value();
    if (name == "properties" || name == "$defs" || name == "definitions") {
      for (const auto& [key, part] : value.members()) copy[std::string(key)] = pruned(schema.inner(part));
      continue;
    }
    const Keyword* keyword = std::ranges::find(kKeywords, name, &Keyword::name);
    const Form* form = keyword != std::end(kKeywords) ? &keyword->form : nullptr;
    if (form != &kASchema && form != &kSchemas && form != &kItems) continue;
    if (!value.is_array()) copy = pruned(schema.inner(value));
    for (std::size_t i = 0; value.is_array() && i < copy.size(); ++i)
      copy[i] = pruned(schema.inner(value.element(i)));
  }
  return kept;
}

}  // namespace

bool takes_everything(const Json& schema) {
  return schema.boolean() == true || (schema.is_object() && schema.members().empty());
}

Result<Json> without_unsupported_keywords(const Json& schema) {
  const std::string text = to_json_text(pruned({schema, schema}));
  return Json::parse_message(text, "the schema", text.size());
}

Status check_keywords(const Subschema& schema, Budget& budget) { return check_at_depth(schema, budget, 0); }

unsigned types_described_by(std::string_view keyword) {
  const Keyword* known = std::ranges::find(kKeywords, keyword, &Keyword::name);
  return known != std::end(kKeywords) ? known->describes : 0;
}

unsigned types_named_in(const Json& type) {
  using Named = std::pair<std::string_view, unsigned>;
  constexpr Named kTypes[] = {{"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger},
                              {"number", kNumber}, {"string", kString},   {"array", kArray},
                              {"object", kObject}};
  unsigned types = 0;
  for (const Json& name : type.is_array() ? type.elements() : std::vector{type}) {
    const Named* named = std::ranges::find(kTypes, name.string().value_or(""), &Named::first);
    if (named == std::end(kTypes)) return 0;
    types |= named->second;
  }
  return types;
}

Result<Subschema> follow_reference(const Subschema& schema) {
  const std::string_view reference = *schema.json["$ref"].string();
  if (reference != "#" && !reference.starts_with("#/")) {
    return error(StatusCode::kUnsupported,
                 "the schema's '$ref' must point into it with #/, and '{}' does not", printable(reference));
  }
  Subschema target{schema.root, schema.root};
  const std::vector<std::string_view> steps = split(reference, '/');
  for (const std::string_view step : std::span(steps).subspan(1)) {
    target = target.inner(target.json.is_array()
                              ? target.json.element(parse_number<std::size_t>(step).value_or(SIZE_MAX))
                              : target.json[pointer_step(step)]);
  }
  if (!target.json.is_null()) return target;
  return error(kInvalid, "the schema's '$ref' to '{}' leads nowhere", printable(reference));
}

}  // namespace keel::grammar
