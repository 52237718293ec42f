#include "grammar/schema.h"

#include <algorithm>

#include "base/errors.h"
#include "base/utf8.h"
#include "grammar/patterns.h"

namespace keel::grammar {
namespace {

constexpr std::size_t kMostRules = 500'000;
constexpr std::size_t kMostSchemaValues = 1 << 18;

Status cannot_combine(std::string_view one, std::string_view other) {
  return error(StatusCode::kUnsupported, "the schema's keyword {} is not supported together with {}", one,
               other);
}

class SchemaCompiler {
 public:
  SchemaCompiler(JsonSyntax& syntax, Budget& budget)
      : syntax_(syntax), rules_(syntax.rules), budget_(budget) {}

  Result<RuleId> compile(const Json& schema, unsigned root_types) {
    const RuleId root = rule_for({{schema, schema}}, root_types);
    while (!open_.empty()) {
      const auto [rule, schemas, types] = std::move(open_.back());
      open_.pop_back();
      Conjunction all;
      all.types = types;
      for (const Subschema& part : schemas) KEEL_TRY(all.add(part, budget_));
      KEEL_TRY(define(rule, std::move(all)));
    }
    return root;
  }

 private:
  struct Undefined {
    RuleId rule;
    std::vector<Subschema> schemas;
    unsigned types;
  };

  /// It is defined later, so that a schema can hold itself, and the stack stays shallow.
  RuleId rule_for(std::vector<Subschema> schemas, unsigned types = kAnyType) {
    std::set<const void*> places;
    for (const Subschema& schema : schemas) places.insert(&schema.json.value());
    const auto [known, is_new] = known_.try_emplace({std::move(places), types});
    if (is_new) open_.push_back({known->second = rules_.choice({}), std::move(schemas), types});
    return known->second;
  }

  Status define(RuleId rule, Conjunction all) {
    if (rules_.size() > kMostRules)
      return error(StatusCode::kOutOfRange, "the schema is too complex: it takes over {} rules", kMostRules);
    if (all.types == 0) return {};
    if (!all.disjunctions.empty()) return define_branches(rule, std::move(all));
    if (all.values) return define_values(rule, all);
    // Who only describes properties means an object.
    const unsigned types =
        all.types == kAnyType && all.described_types != 0 ? all.described_types : all.types;
    if ((types & kNull) != 0) rules_.extend(rule, rules_.text("null"));
    if ((types & kBoolean) != 0)
      rules_.extend(rule, rules_.choice({rules_.text("true"), rules_.text("false")}));
    if ((types & kInteger) != 0) rules_.extend(rule, numbers(all.range, (types & kFraction) != 0));
    for (const auto& [type, make] : {std::pair{kString, &SchemaCompiler::strings},
                                     {kArray, &SchemaCompiler::arrays},
                                     {kObject, &SchemaCompiler::objects}}) {
      if ((types & type) == 0) continue;
      KEEL_ASSIGN(const RuleId values, (this->*make)(all));
      rules_.extend(rule, values);
    }
    return {};
  }

  Status define_branches(RuleId rule, Conjunction all) {
    const Conjunction::Disjunction disjunction = std::move(all.disjunctions.back());
    all.disjunctions.pop_back();
    std::size_t copied = all.size() + all.required.size() + (all.values ? all.values->size() : 0);
    for (const Conjunction::Disjunction& other : all.disjunctions) copied += other.branches.size();
    std::vector<Conjunction> earlier;
    for (const Subschema& schema : disjunction.branches) {
      KEEL_TRY(budget_.spend(copied));
      Conjunction branch = all;
      KEEL_TRY(branch.add(schema, budget_));
      for (const Conjunction& other : earlier) {
        KEEL_ASSIGN(const bool is_apart, branch.excludes(other, budget_));
        if (!is_apart) return cannot_combine("'oneOf'", "branches that may overlap; 'anyOf' is");
      }
      if (disjunction.is_exclusive) earlier.push_back(branch);
      KEEL_TRY(define(rule, std::move(branch)));
    }
    return {};
  }

  Status define_values(RuleId rule, const Conjunction& all) {
    const bool has_pattern = !all.all("pattern").empty() || !all.all("format").empty();
    for (const Json& value : *all.values) {
      const unsigned type = type_of(value);
      if ((type & all.types) == 0 || (value.real() && !all.range.holds(*exact_value(value)))) continue;
      if (value.real() && (*exact_value(value) > kLargestExact || *exact_value(value) < INT64_MIN))
        return cannot_combine("'enum' or 'const'", "a number beyond 64 bits");
      if (type == kString && has_pattern) return cannot_combine("'enum' or 'const'", "'pattern' or 'format'");
      if ((type & all.described_types & (kArray | kObject)) != 0)
        return cannot_combine("'enum' or 'const'", "keywords about items or properties");
      const auto length = static_cast<std::int64_t>(text::count_characters(value.string().value_or("")));
      if (type == kString && (length < all.min_length || length > all.max_length)) continue;
      const std::string spelling = value.text();
      KEEL_TRY(budget_.spend(1 + spelling.size() / 4));
      rules_.extend(rule, rules_.text(spelling));
    }
    return {};
  }

  RuleId numbers(const NumberRange& range, bool with_fractions) {
    const auto [known, is_new] =
        numbers_.try_emplace({range.min, range.max, range.excludes_min, range.excludes_max, with_fractions});
    if (is_new) known->second = with_fractions ? numbers_in(rules_, range) : integers_in(rules_, range);
    return known->second;
  }

  Result<RuleId> strings(const Conjunction& all) {
    std::set<std::string_view> patterns;
    for (const Subschema& pattern : all.all("pattern")) patterns.insert(*pattern.json.string());
    // Generators write a format's own pattern beside it.
    for (const Subschema& format : patterns.empty() ? all.all("format") : std::vector<Subschema>()) {
      const std::string_view pattern = pattern_of_format(*format.json.string());
      if (pattern.empty())
        return error(StatusCode::kUnsupported, "the schema's 'format' {} is not supported",
                     format.json.excerpt());
      patterns.insert(pattern);
    }
    if (patterns.empty())
      return syntax_.quoted(rules_.repeat(syntax_.any_character, all.min_length, all.max_length));
    if (patterns.size() > 1) return cannot_combine("'pattern' or 'format'", "another one");
    const std::string_view pattern = *patterns.begin();
    KEEL_TRY(budget_.spend(pattern.size() / 64));
    const auto [known, is_new] = patterns_.try_emplace({pattern, all.min_length, all.max_length});
    if (!is_new) return known->second;
    const bool is_narrowed = all.min_length > 0 || all.max_length < kUnbounded;
    KEEL_TRY(budget_.spend(is_narrowed ? 16 * (pattern.size() + 64) : pattern.size()));
    const Result<RuleId> matching = strings_matching(syntax_, pattern, all.min_length, all.max_length);
    KEEL_TRY(matching.status().within(fmt::format("the schema's pattern '{}'", printable(pattern))));
    return known->second = syntax_.quoted(*matching);
  }

  Result<RuleId> arrays(const Conjunction& all) {
    std::vector<RuleId> listed;
    for (std::vector<Subschema>& item : all.of_listed_items()) listed.push_back(rule_for(std::move(item)));
    KEEL_TRY(budget_.spend(listed.size() * all.size()));
    return syntax_.array(listed, rule_for(all.of_other_items()), all.min_items, all.max_items);
  }

  Result<RuleId> objects(const Conjunction& all) {
    std::vector<JsonSyntax::Member> members;
    std::set<std::string_view> names;
    std::size_t name_bytes = 0;
    const auto add_member = [&](std::string_view name) -> Status {
      if (!names.insert(name).second) return {};
      members.push_back({name, rule_for(all.of_member(name)), all.required.contains(name)});
      name_bytes += name.size();
      return budget_.spend(all.size() + name.size() / 4);
    };
    for (const Subschema& properties : all.all("properties")) {
      for (const auto& property : properties.json.members()) KEEL_TRY(add_member(property.first));
    }
    for (const std::string_view name : all.required) KEEL_TRY(add_member(name));

    const std::vector<Subschema> naming = all.all("propertyNames");
    if (!naming.empty() && !members.empty())
      return cannot_combine("'propertyNames'", "'properties' or 'required'");
    std::vector<Subschema> others = all.of_member(std::nullopt);
    // Where some are listed, others are written only if the schema asks for them.
    const auto forbids = [](const Subschema& schema) { return schema.json.boolean() == false; };
    if (std::ranges::any_of(others, forbids) || (others.empty() && !members.empty()))
      return syntax_.object(members);
    KEEL_TRY(budget_.spend(32 * name_bytes));
    const RuleId name =
        members.empty() ? rule_for(naming, kString) : syntax_.string_except({names.begin(), names.end()});
    return syntax_.object(members, name, rule_for(std::move(others)));
  }

  JsonSyntax& syntax_;
  Rules& rules_;
  Budget& budget_;
  std::map<std::pair<std::set<const void*>, unsigned>, RuleId> known_;
  std::map<std::tuple<Exact, Exact, bool, bool, bool>, RuleId> numbers_;
  std::map<std::tuple<std::string_view, std::int32_t, std::int32_t>, RuleId> patterns_;
  std::vector<Undefined> open_;
};

}  // namespace

Result<RuleId> add_schema(JsonSyntax& syntax, const Json& schema, Budget& budget, unsigned types) {
  return SchemaCompiler(syntax, budget).compile(schema, types);
}

}  // namespace keel::grammar

keel::Result<keel::Grammar> keel::Grammar::from_json_schema(std::string_view schema) noexcept {
  return guarded([&]() -> Result<Grammar> {
    KEEL_ASSIGN(const Json json, Json::parse_message(schema, "the schema", grammar::kMostSchemaValues));
    grammar::Rules rules;
    grammar::JsonSyntax syntax(rules);
    grammar::Budget budget;
    KEEL_ASSIGN(const grammar::RuleId value, grammar::add_schema(syntax, json, budget));
    // SentencePiece starts a text with a space.
    const grammar::RuleId root = rules.sequence({rules.optional(rules.text(" ")), value});
    return std::move(rules).finish(root);
  });
}
