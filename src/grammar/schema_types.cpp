// What a schema says about types, for formats of calls that do not show them.

#include "base/errors.h"
#include "grammar/keywords.h"
#include "grammar/schema.h"

namespace keel::grammar {
namespace {

/// Calls `visit` for each way of choosing among the branches.
template <class Visit>
Status for_each_branch(Conjunction all, Budget& budget, const Visit& visit) {
  if (all.disjunctions.empty()) return visit(all);
  const Conjunction::Disjunction disjunction = std::move(all.disjunctions.back());
  all.disjunctions.pop_back();
  for (const Subschema& schema : disjunction.branches) {
    KEEL_TRY(budget.spend(64 + all.size() + all.required.size() + (all.values ? all.values->size() : 0)));
    Conjunction branch = all;
    KEEL_TRY(branch.add(schema, budget));
    KEEL_TRY(for_each_branch(std::move(branch), budget, visit));
  }
  return {};
}

unsigned types_of(const Subschema& schema, Budget& budget) {
  unsigned types = 0;
  Conjunction all;
  const auto add_types = [&](const Conjunction& branch) {
    types |= branch.meant_types();
    return Status();
  };
  return all.add(schema, budget).ok() && for_each_branch(all, budget, add_types).ok() ? types
                                                                                      : unsigned{kAnyType};
}

}  // namespace

Result<unsigned> types_of_schema(const Json& schema) {
  KEEL_ASSIGN(const Json kept, without_unsupported_keywords(schema));
  Budget budget;
  return types_of({kept, kept}, budget);
}

Result<std::map<std::string, unsigned>> types_of_properties(const Json& schema) {
  KEEL_ASSIGN(const Json kept, without_unsupported_keywords(schema));
  std::map<std::string, unsigned> types;
  Budget budget;
  Conjunction all;
  if (!all.add({kept, kept}, budget).ok()) return types;
  static_cast<void>(for_each_branch(all, budget, [&](const Conjunction& object) {
    for (const Subschema& properties : object.all("properties")) {
      for (const auto& [name, property] : properties.json.members())
        types[std::string(name)] |= types_of(properties.inner(property), budget);
    }
    return Status();
  }));
  return types;
}

}  // namespace keel::grammar
