#include "grammar/schema.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/utf8.h"
#include "grammar/keywords.h"
#include "grammar/patterns.h"

namespace keel::grammar {
namespace {

constexpr std::size_t kMostRules = 500'000;
constexpr std::size_t kMostSchemaValues = 1 << 18;
/// Of a range of integers whose values are listed one by one, for `uniqueItems`.
constexpr int kMostListedIntegers = 1000;

class SchemaCompiler {
 public:
  SchemaCompiler(JsonSyntax& syntax, Budget& budget, const SchemaOptions& options)
      : values_(syntax), rules_(syntax.rules), budget_(budget), options_(options) {}

  Result<RuleId> compile(const Json& schema) {
    const RuleId root =
        rule_for({{schema, schema}}, options_.types, options_.arguments != nullptr ? kArguments : kValue);
    while (!open_.empty()) {
      const Undefined next = std::move(open_.back());
      open_.pop_back();
      role_ = next.role;
      KEEL_ASSIGN(Conjunction all, conjunction_of(next.schemas, next.types));
      KEEL_TRY(define(next.rule, std::move(all)));
    }
    return root;
  }

 private:
  enum Role : std::uint8_t { kValue, kArguments, kArgument };
  struct Undefined {
    RuleId rule;
    std::vector<Subschema> schemas;
    unsigned types;
    Role role;
  };

  JsonSyntax& string_syntax() { return role_ == kArgument ? options_.arguments->strings : values_; }

  /// If this succeeds, the caller goes on without the first keyword.
  Status cannot_combine(std::string_view one, std::string_view other) const {
    if (options_.is_lenient) return {};
    return error(StatusCode::kUnsupported, "the schema's keyword {} is not supported together with {}", one,
                 other);
  }

  Result<Conjunction> conjunction_of(std::span<const Subschema> schemas, unsigned types = kAnyType) {
    Conjunction all;
    all.types = types;
    for (const Subschema& part : schemas) KEEL_TRY(all.add(part, budget_));
    return all;
  }

  /// It is defined later, so that a schema can hold itself, and the stack stays shallow.
  RuleId rule_for(std::vector<Subschema> schemas, unsigned types = kAnyType, Role role = kValue) {
    std::set<const void*> places;
    for (const Subschema& schema : schemas) places.insert(&schema.json.value());
    const auto [known, is_new] = known_.try_emplace({std::move(places), types, role});
    if (is_new) open_.push_back({known->second = rules_.choice({}), std::move(schemas), types, role});
    return known->second;
  }

  Status define(RuleId rule, Conjunction all) {
    if (rules_.size() > kMostRules)
      return error(StatusCode::kOutOfRange, "the schema is too complex: it takes over {} rules", kMostRules);
    if (all.types == 0) return {};
    if (!all.disjunctions.empty()) return define_branches(rule, std::move(all));
    if (all.values && role_ == kArguments)
      KEEL_TRY(cannot_combine("'enum' or 'const'", "this model's format of calls"));
    if (all.values && role_ != kArguments) return define_values(rule, all);
    const unsigned types = all.meant_types();
    if ((types & kNull) != 0) rules_.extend(rule, values_.keyword("null"));
    if ((types & kBoolean) != 0)
      rules_.extend(rule, rules_.choice({values_.keyword("true"), values_.keyword("false")}));
    for (const auto& [type, make] : {std::pair{kInteger, &SchemaCompiler::numbers},
                                     {kString, &SchemaCompiler::strings},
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
        if (!is_apart) KEEL_TRY(cannot_combine("'oneOf'", "branches that may overlap; 'anyOf' is"));
      }
      if (disjunction.is_exclusive) earlier.push_back(branch);
      KEEL_TRY(define(rule, std::move(branch)));
    }
    return {};
  }

  /// Those of `enum` and `const` that the other keywords allow.
  Result<std::vector<Json>> allowed_values(const Conjunction& all) {
    std::vector<Json> allowed;
    const bool has_pattern = !patterns_of(all).empty();
    const std::vector<Subschema> steps = all.all("multipleOf");
    for (const Json& value : *all.values) {
      const unsigned type = type_of(value);
      const std::optional<Exact> number = exact_value(value);
      const auto is_off_step = [&](const Subschema& step) {
        return std::fmod(*number, *exact_value(step.json)) != 0;
      };
      if ((type & all.types) == 0 ||
          (number && (!all.range.holds(*number) || std::ranges::any_of(steps, is_off_step))))
        continue;
      if (number && (*number > kLargestExact || *number < INT64_MIN))
        KEEL_TRY(cannot_combine("'enum' or 'const'", "a number beyond 64 bits"));
      if (type == kString && has_pattern)
        KEEL_TRY(cannot_combine("'pattern' or 'format'", "'enum' or 'const'"));
      if ((type & all.described_types & (kArray | kObject)) != 0)
        KEEL_TRY(cannot_combine("'enum' or 'const'", "keywords about items or properties"));
      const auto length = static_cast<std::int64_t>(text::count_characters(value.string().value_or("")));
      if (type == kString && (length < all.length.min || length > all.length.max)) continue;
      KEEL_TRY(budget_.spend(1 + value.text().size() / 4));
      allowed.push_back(value);
    }
    return allowed;
  }

  Status define_values(RuleId rule, const Conjunction& all) {
    KEEL_ASSIGN(const std::vector<Json> values, allowed_values(all));
    std::vector<std::string_view> texts;
    for (const Json& value : values)
      value.string() ? texts.push_back(*value.string()) : rules_.extend(rule, values_.constant(value));
    if (!texts.empty()) rules_.extend(rule, string_syntax().string_among(std::move(texts)));
    return {};
  }

  Result<RuleId> numbers(const Conjunction& all) {
    const NumberRange& range = all.range;
    const bool with_fractions = (all.types & kFraction) != 0;
    std::set<double> steps;
    for (const Subschema& step : all.all("multipleOf")) steps.insert(*step.json.real());
    if (steps.size() > 1) KEEL_TRY(cannot_combine("'multipleOf'", "another one"));
    const double step = steps.empty() ? 0 : *steps.rbegin();
    const auto [known, is_new] = numbers_.try_emplace(
        {range.min, range.max, range.excludes_min, range.excludes_max, with_fractions, step});
    if (!is_new) return known->second;
    if (step > 0) {
      Result<RuleId> multiples = multiples_in(rules_, range, step, with_fractions);
      if (multiples.ok()) return known->second = *multiples;
      if (!options_.is_lenient) return multiples;
    }
    return known->second = with_fractions ? numbers_in(rules_, range) : integers_in(rules_, range);
  }

  /// Generators write a format's own pattern beside it. An unknown format is an annotation.
  static std::set<std::string_view> patterns_of(const Conjunction& all) {
    std::set<std::string_view> patterns;
    for (const Subschema& pattern : all.all("pattern")) patterns.insert(*pattern.json.string());
    for (const Subschema& format : patterns.empty() ? all.all("format") : std::vector<Subschema>()) {
      if (const std::string_view pattern = pattern_of_format(*format.json.string()); !pattern.empty())
        patterns.insert(pattern);
    }
    return patterns;
  }

  Result<RuleId> strings(const Conjunction& all) {
    JsonSyntax& syntax = string_syntax();
    const std::set<std::string_view> patterns = patterns_of(all);
    if (patterns.empty()) return syntax.any_string(all.length);
    if (patterns.size() > 1) KEEL_TRY(cannot_combine("'pattern' or 'format'", "another one"));
    const std::string_view pattern = *patterns.begin();
    KEEL_TRY(budget_.spend(pattern.size() / 64));
    const auto [known, is_new] = patterns_.try_emplace({pattern, all.length.min, all.length.max, &syntax});
    if (!is_new) return known->second;
    const bool is_narrowed = all.length.min > 0 || all.length.max < kUnbounded;
    KEEL_TRY(budget_.spend(is_narrowed ? 16 * (pattern.size() + 64) : pattern.size()));
    Status outcome;
    known->second = syntax.string([&] {
      const Result<RuleId> matching = strings_matching(syntax, pattern, all.length.min, all.length.max);
      outcome = matching.status();
      return matching.ok() ? *matching : Rules::kImpossible;
    });
    if (outcome.ok()) return known->second;
    if (options_.is_lenient) return known->second = syntax.any_string(all.length);
    return outcome.within(fmt::format("the schema's pattern '{}'", printable(pattern)));
  }

  /// One rule for each value of an item, if those are few.
  Result<std::optional<std::vector<RuleId>>> listed_values(const Conjunction& item) {
    std::vector<RuleId> listed;
    if (item.values) {
      KEEL_ASSIGN(const std::vector<Json> values, allowed_values(item));
      std::set<std::string> seen;
      for (const Json& value : values) {
        if (seen.insert(spelling_of(value)).second) listed.push_back(values_.constant(value));
      }
    } else if (item.types == kBoolean) {
      listed = {values_.keyword("true"), values_.keyword("false")};
    } else if (item.types == kInteger && item.range.max - item.range.min <= kMostListedIntegers &&
               std::abs(item.range.min) < INT32_MAX) {
      for (auto value = static_cast<std::int64_t>(item.range.min); value <= item.range.max; ++value) {
        if (item.range.holds(value)) listed.push_back(rules_.text(std::to_string(value)));
      }
    } else {
      return std::optional<std::vector<RuleId>>();
    }
    return std::optional(std::move(listed));
  }

  Result<RuleId> arrays(const Conjunction& all) {
    std::vector<RuleId> listed;
    for (std::vector<Subschema>& item : all.of_listed_items()) listed.push_back(rule_for(std::move(item)));
    KEEL_TRY(budget_.spend(listed.size() * all.size()));
    if (!all.has_unique_items || all.items.max <= 1)
      return values_.array(listed, rule_for(all.of_other_items()), all.items);

    KEEL_ASSIGN(const Conjunction item, conjunction_of(all.of_other_items()));
    const bool is_simple = listed.empty() && item.disjunctions.empty() && item.all("multipleOf").empty();
    KEEL_ASSIGN(const auto values, listed_values(item));
    if (is_simple && values) return values_.array_of_distinct(*values, all.items);
    // A repeated integer must be able to go on with another digit.
    const bool can_grow = std::isinf(item.range.max) && (item.range.min >= 0 || std::isinf(item.range.min));
    const bool is_watched = is_simple && values_.dialect.kind == Dialect::Kind::kJson &&
                            (item.types == kString || (item.types == kInteger && can_grow));
    if (!is_watched)
      KEEL_TRY(cannot_combine("'uniqueItems'", "items other than strings, integers or an 'enum'"));
    return values_.array(listed, rule_for(all.of_other_items()), all.items, is_watched);
  }

  RuleId argument(std::optional<std::string_view> name, const Conjunction& all, unsigned types) {
    const auto of_types = [&](unsigned some) {
      return some == 0 ? Rules::kImpossible : rule_for(all.of_member(name), some, kArgument);
    };
    return options_.arguments->argument(name, of_types(types & kString), of_types(types & ~kString));
  }

  Result<RuleId> arguments(const Conjunction& all, std::span<const std::string_view> names, bool has_others) {
    std::vector<RuleId> required;
    std::vector<RuleId> optional;
    for (const std::string_view name : names) {
      KEEL_ASSIGN(const Conjunction value, conjunction_of(all.of_member(name)));
      (all.required.contains(name) ? required : optional).push_back(argument(name, all, value.meant_types()));
    }
    // Such a name has no quotes, so nothing would keep it from being a listed one.
    const RuleId other =
        has_others && names.empty() ? argument(std::nullopt, all, kAnyType) : Rules::kImpossible;
    if (other != Rules::kImpossible && (all.properties.min > 1 || !all.all("propertyNames").empty()))
      KEEL_TRY(cannot_combine("'minProperties' or 'propertyNames'", "this model's format of calls"));
    return rules_.set(required, optional, other, options_.arguments->separator, all.properties.min,
                      all.properties.max);
  }

  Result<RuleId> objects(const Conjunction& all) {
    std::vector<std::string_view> names;
    std::set<std::string_view> known;
    std::size_t name_bytes = 0;
    const auto add_name = [&](std::string_view name) -> Status {
      if (!known.insert(name).second) return {};
      names.push_back(name);
      name_bytes += name.size();
      return budget_.spend(all.size() + name.size() / 4);
    };
    for (const Subschema& properties : all.all("properties")) {
      for (const auto& property : properties.json.members()) KEEL_TRY(add_name(property.first));
    }
    for (const std::string_view name : all.required) KEEL_TRY(add_name(name));

    const std::vector<Subschema> naming = all.all("propertyNames");
    if (!naming.empty() && !names.empty())
      KEEL_TRY(cannot_combine("'propertyNames'", "'properties' or 'required'"));
    std::vector<Subschema> others = all.of_member(std::nullopt);
    // Where some are listed, others are written only if the schema asks for them.
    const auto forbids = [](const Subschema& schema) { return schema.json.boolean() == false; };
    const bool has_others = std::ranges::none_of(others, forbids) &&
                            (!others.empty() || names.empty() || all.properties.min > std::ssize(names));
    if (role_ == kArguments) return arguments(all, names, has_others);

    std::vector<JsonSyntax::Member> members;
    members.reserve(names.size());
    for (const std::string_view name : names)
      members.push_back({name, rule_for(all.of_member(name)), all.required.contains(name)});
    if (!has_others) return values_.object(members, Rules::kImpossible, Rules::kImpossible, all.properties);
    KEEL_TRY(budget_.spend(32 * name_bytes));
    RuleId name = names.empty() ? rule_for(naming, kString) : values_.string_except(names);
    if (names.empty() && naming.empty()) name = rules_.choice({name, values_.any_bare_name()});
    // A name that is written twice counts once.
    const bool is_watched = all.properties.min > std::ssize(all.required) + 1;
    const bool can_watch = values_.dialect.kind == Dialect::Kind::kJson && naming.empty();
    if (is_watched && !can_watch)
      KEEL_TRY(cannot_combine("'minProperties'", "'propertyNames', or this model's format of calls"));
    return values_.object(members, name, rule_for(std::move(others)), all.properties,
                          is_watched && can_watch);
  }

  JsonSyntax& values_;
  Rules& rules_;
  Budget& budget_;
  const SchemaOptions& options_;
  Role role_ = kValue;  ///< Of the rule that is being defined.
  std::map<std::tuple<std::set<const void*>, unsigned, Role>, RuleId> known_;
  std::map<std::tuple<Exact, Exact, bool, bool, bool, double>, RuleId> numbers_;
  std::map<std::tuple<std::string_view, std::int32_t, std::int32_t, JsonSyntax*>, RuleId> patterns_;
  std::vector<Undefined> open_;
};

}  // namespace

Result<RuleId> add_schema(JsonSyntax& syntax, const Json& schema, Budget& budget,
                          const SchemaOptions& options) {
  KEEL_ASSIGN(const Json kept,
              options.is_lenient ? without_unsupported_keywords(schema) : Result<Json>(schema));
  Result<RuleId> rule = SchemaCompiler(syntax, budget, options).compile(kept);
  budget.checked.clear();  // The addresses in it may be used again.
  return rule;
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
