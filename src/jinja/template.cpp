#include "jinja/template.h"

#include <algorithm>
#include <deque>
#include <map>
#include <span>

#include "jinja/builtins.h"
#include "jinja/failure.h"
#include "jinja/printing.h"
#include "jinja/syntax.h"

namespace keel::jinja {
namespace {

constexpr std::size_t kMaxSourceBytes = std::size_t{1} << 20;

struct Scope {
  const Scope* outer = nullptr;
  std::map<std::string_view, Value> variables;
};

class Interpreter {
 public:
  Interpreter(const Dict& variables, int& line) : line_(line) {
    for (const std::string_view name : kFunctions) globals_.variables[name] = Builtin{name};
    for (const auto& [name, value] : variables) globals_.variables[name.text().view()] = value;
  }

  Text render(const Body& body) { return capture(body, globals_); }

 private:
  enum class Flow : std::uint8_t { kOn, kBreak, kContinue };

  Text capture(const Body& body, Scope& scope) {
    Text out;
    run(body, scope, out);
    return out;
  }

  Flow run(const Body& body, Scope& scope, Text& out) {
    const DepthGuard guard(depth_);
    for (const Statement& statement : body) {
      line_ = statement.line;
      spend(1);
      if (const Flow flow = run(statement, scope, out); flow != Flow::kOn) return flow;
    }
    return Flow::kOn;
  }

  Flow run(const Statement& statement, Scope& scope, Text& out) {
    switch (statement.kind) {
      case Statement::Kind::kOutput: print(evaluate(statement.expressions[0], scope), out); break;
      case Statement::Kind::kIf: {
        std::size_t branch = 0;
        while (branch < statement.expressions.size() &&
               !evaluate(statement.expressions[branch], scope).truth())
          ++branch;
        return branch < statement.bodies.size() ? run(statement.bodies[branch], scope, out) : Flow::kOn;
      }
      case Statement::Kind::kFor: return run_loop(statement, scope, out);
      case Statement::Kind::kSet:
      case Statement::Kind::kSetMember: run_set(statement, scope); break;
      case Statement::Kind::kMacro: scope.variables[statement.names[0]] = Macro{&statement}; break;
      case Statement::Kind::kBlock: {
        Scope inner{&scope};
        return run(statement.bodies[0], inner, out);
      }
      case Statement::Kind::kBreak: return Flow::kBreak;
      case Statement::Kind::kContinue: return Flow::kContinue;
    }
    return Flow::kOn;
  }

  static void assign(const std::vector<std::string>& names, const Value& value, Scope& scope) {
    spend(names.size());
    const auto parts = names.size() == 1 ? nullptr : value.items();
    if (parts && parts->size() != names.size())
      fail("{} values cannot be given {} names", parts->size(), names.size());
    for (std::size_t i = 0; i < names.size(); ++i) scope.variables[names[i]] = parts ? (*parts)[i] : value;
  }

  void run_set(const Statement& statement, Scope& scope) {
    Scope inner{&scope};
    const Value value = statement.bodies.empty() ? evaluate(statement.expressions[0], scope)
                                                 : capture(statement.bodies[0], inner);
    if (statement.kind == Statement::Kind::kSet) return assign(statement.names, value, scope);
    const Value target = look_up(statement.names[0], scope);
    if (!target.is<Namespace>()) fail("only a namespace's members can be set, and this is {}", target.kind());
    set(*target.as<Namespace>()->members, Text(statement.names[1]), value);
  }

  Value describe_turn(const List& items, std::size_t i) const {
    const std::size_t size = items.size();
    const Value values[] = {count_value(i + 1),
                            count_value(i),
                            count_value(size - i),
                            count_value(size - i - 1),
                            i == 0,
                            i + 1 == size,
                            count_value(size),
                            i > 0 ? items[i - 1] : Value(),
                            i + 1 < size ? items[i + 1] : Value()};
    Dict members;
    members.reserve(loop_keys_.size());
    for (const Value& key : loop_keys_) members.emplace_back(key, values[members.size()]);
    return members;
  }

  Flow run_loop(const Statement& statement, Scope& scope, Text& out) {
    List items;
    for (const auto all = evaluate(statement.expressions[0], scope).items(); const Value& item : *all) {
      Scope inner{&scope};
      assign(statement.names, item, inner);
      if (statement.expressions.size() == 1 || evaluate(statement.expressions[1], inner).truth())
        items.push_back(item);
    }
    for (std::size_t i = 0; i < items.size(); ++i) {
      Scope inner{&scope, {{"loop", describe_turn(items, i)}}};
      assign(statement.names, items[i], inner);
      if (run(statement.bodies[0], inner, out) == Flow::kBreak) break;
    }
    Scope inner{&scope};
    return items.empty() && statement.bodies.size() > 1 ? run(statement.bodies[1], inner, out) : Flow::kOn;
  }

  static Value look_up(std::string_view name, const Scope& innermost) {
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      spend(name.size() / kBytesPerStep);
      if (const auto found = scope->variables.find(name); found != scope->variables.end())
        return found->second;
    }
    return Undefined{name};
  }

  Arguments arguments_of(const Expression& call, const Scope& scope) {
    Arguments arguments;
    for (const Expression& operand : std::span(call.operands).subspan(1)) {
      if (operand.label.empty()) {
        arguments.positional.push_back(evaluate(operand, scope));
      } else {
        arguments.named.emplace_back(Text(operand.label), evaluate(operand, scope));
      }
    }
    return arguments;
  }

  Value call(const Value& function, const Arguments& arguments) {
    if (const auto* builtin = function.as<Builtin>()) {
      const Value result = call_function(builtin->name, arguments);
      return builtin->name == "namespace" ? Namespace{&namespaces_.emplace_back(*result.as<Dict>())} : result;
    }
    if (const auto* absent = function.as<Undefined>()) unsupported("function", absent->name);
    if (!function.is<Macro>()) fail("{} cannot be called", function.kind());
    const Statement& macro = *function.as<Macro>()->definition;
    if (arguments.positional.size() >= macro.names.size())
      fail("the macro '{}' has too many arguments", macro.names[0]);
    Scope inner{&globals_};
    for (std::size_t i = 1; i < macro.names.size(); ++i) {
      const Value given = arguments.get(i - 1, macro.names[i]);
      inner.variables[macro.names[i]] =
          given.is<Undefined>() ? evaluate(macro.expressions[i - 1], inner) : given;
    }
    return capture(macro.bodies[0], inner);
  }

  /// `append` and `pop`, for a list that is a member of a namespace. No other list can change.
  std::optional<Value> change_list(const Expression& call, const Scope& scope) {
    if (call.kind != Expression::Kind::kMethod || (call.name != "append" && call.name != "pop")) return {};
    const Expression& member = call.operands[0];
    const Value owner =
        member.kind == Expression::Kind::kMember ? evaluate(member.operands[0], scope) : Value();
    const Value old = owner.is<Namespace>() ? owner.at(std::string_view(member.name)) : Value();
    if (!old.is<List>()) unsupported("method", call.name);
    const Arguments arguments = arguments_of(call, scope);
    List list = *old.as<List>();
    spend(list.size());
    Value result = None{};
    if (call.name == "append") {
      list.push_back(arguments.get(0, "object"));
    } else {
      std::int64_t index = arguments.get(0, "index", std::int64_t{-1}).whole();
      if (index < 0) index += std::ssize(list);
      if (index < 0 || index >= std::ssize(list)) fail("the list has no item to pop there");
      result = list[index];
      list.erase(list.begin() + index);
    }
    set(*owner.as<Namespace>()->members, Text(member.name), std::move(list));
    return result;
  }

  Value collect(const Expression& expression, const Scope& scope) {
    List items;
    for (const Expression& operand : expression.operands) items.push_back(evaluate(operand, scope));
    if (expression.kind == Expression::Kind::kList) return items;
    if (expression.kind == Expression::Kind::kItem) return items[0].at(items[1]);
    if (expression.kind == Expression::Kind::kSlice) return slice(items[0], items[1], items[2], items[3]);
    Dict members;
    for (std::size_t i = 0; i < items.size(); i += 2) set(members, items[i], items[i + 1]);
    return members;
  }

  /// From left to right, and no further than needed.
  Value fold(const Expression& expression, Value value, const Scope& scope) {
    const Expression::Kind kind = expression.kind;
    for (const Expression& operand : std::span(expression.operands).subspan(1)) {
      if (kind == (value.truth() ? Expression::Kind::kOr : Expression::Kind::kAnd)) break;
      const Value next = evaluate(operand, scope);
      if (kind == Expression::Kind::kComparison && !compare(operand.label, value, next)) return false;
      value = kind == Expression::Kind::kOperators ? calculate(operand.label, value, next) : next;
    }
    return kind == Expression::Kind::kComparison ? true : value;
  }

  Value evaluate(const Expression& expression, const Scope& scope) {
    using Kind = Expression::Kind;
    const DepthGuard guard(depth_);
    spend(1);
    const auto operand = [&](std::size_t i) { return evaluate(expression.operands[i], scope); };
    switch (expression.kind) {
      case Kind::kLiteral: return expression.literal;
      case Kind::kVariable: return look_up(expression.name, scope);
      case Kind::kList:
      case Kind::kDict:
      case Kind::kItem:
      case Kind::kSlice: return collect(expression, scope);
      case Kind::kCondition: return operand(operand(1).truth() ? 0 : 2);
      default: break;
    }
    if (std::optional<Value> result = change_list(expression, scope)) return *std::move(result);
    const Value first = operand(0);
    switch (expression.kind) {
      case Kind::kMember: {
        const Value member = first.at(std::string_view(expression.name));
        return member.is<Undefined>() ? Undefined{expression.name} : member;
      }
      case Kind::kCall: return call(first, arguments_of(expression, scope));
      case Kind::kMethod: return call_method(expression.name, first, arguments_of(expression, scope));
      case Kind::kFilter: return apply_filter(expression.name, first, arguments_of(expression, scope));
      case Kind::kTest: return apply_test(expression.name, first, arguments_of(expression, scope));
      case Kind::kNot: return !first.truth();
      default: return fold(expression, first, scope);
    }
  }

  const List loop_keys_ = {Text("index"), Text("index0"), Text("revindex"), Text("revindex0"), Text("first"),
                           Text("last"),  Text("length"), Text("previtem"), Text("nextitem")};
  Scope globals_;
  std::deque<Dict> namespaces_;
  std::size_t depth_ = 0;
  int& line_;
};

}  // namespace

Result<Text> render(std::string_view source, const Dict& variables, std::size_t more_steps) {
  int line = 1;
  try {
    if (source.size() > kMaxSourceBytes) beyond_limit("bytes in a template", kMaxSourceBytes);
    const StepBudget budget(more_steps);
    const Body body = parse(source, line);
    return Interpreter(variables, line).render(body);
  } catch (const Failure& failure) {
    return failure.status.within(fmt::format("line {}", line));
  }
}

}  // namespace keel::jinja
