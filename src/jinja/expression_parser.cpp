#include "jinja/expression_parser.h"

#include <algorithm>

#include "base/strings.h"
#include "jinja/failure.h"

namespace keel::jinja {
namespace {

using enum Expression::Kind;

Expression literal(Value value) { return {.literal = std::move(value)}; }

Expression node(Expression::Kind kind, std::vector<Expression> operands, std::string name = {}) {
  Expression made{kind, std::move(name), std::move(operands)};
  for (const Expression& operand : made.operands) made.depth = std::max(made.depth, operand.depth + 1);
  if (made.depth > kMaxDepth) beyond_limit("levels of nesting", kMaxDepth);
  return made;
}

/// An initializer list would copy them.
template <class... Operands>
std::vector<Expression> list_of(Operands... operands) {
  std::vector<Expression> list;
  (list.push_back(std::move(operands)), ...);
  return list;
}

Expression labelled(std::string_view label, Expression value) {
  value.label = label;
  return value;
}

}  // namespace

const Lexeme& ExpressionParser::take() {
  const Lexeme& taken = peek();
  line_ = taken.line;
  ++next_;
  return taken;
}

bool ExpressionParser::sees(std::string_view text, std::size_t ahead) const {
  const Lexeme& lexeme = peek(ahead);
  return (lexeme.kind == Lexeme::Kind::kName || lexeme.kind == Lexeme::Kind::kSymbol) && lexeme.text == text;
}

bool ExpressionParser::accept(std::string_view text) {
  if (!sees(text)) return false;
  take();
  return true;
}

void ExpressionParser::unexpected(std::string_view wanted) {
  const Lexeme& found = take();
  if (found.kind == Lexeme::Kind::kEnd) fail("the template ends where {} should come", wanted);
  fail("'{}' stands where {} should", printable(found.text), wanted);
}

void ExpressionParser::expect(std::string_view text) {
  if (!accept(text)) unexpected(fmt::format("'{}'", text));
}

const std::string& ExpressionParser::take_name() {
  if (peek().kind != Lexeme::Kind::kName) unexpected("a name");
  return take().text;
}

Expression ExpressionParser::tuple() {
  Expression first = expression();
  if (!sees(",")) return first;
  std::vector<Expression> items = list_of(std::move(first));
  while (accept(",") && !sees(")") && peek().kind != Lexeme::Kind::kClose) items.push_back(expression());
  return node(kList, std::move(items));
}

Expression ExpressionParser::expression() {
  const DepthGuard guard(depth_);
  Expression value = disjunction();
  while (accept("if")) {
    Expression condition = disjunction();
    Expression other = accept("else") ? expression() : literal({});
    value = node(kCondition, list_of(std::move(value), std::move(condition), std::move(other)));
  }
  return value;
}

Expression ExpressionParser::disjunction() {
  std::vector<Expression> parts = list_of(conjunction());
  while (accept("or")) parts.push_back(conjunction());
  return parts.size() == 1 ? std::move(parts[0]) : node(kOr, std::move(parts));
}

Expression ExpressionParser::conjunction() {
  std::vector<Expression> parts = list_of(negation());
  while (accept("and")) parts.push_back(negation());
  return parts.size() == 1 ? std::move(parts[0]) : node(kAnd, std::move(parts));
}

Expression ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const DepthGuard guard(depth_);
  return node(kNot, list_of(negation()));
}

Expression ExpressionParser::comparison() {
  std::vector<Expression> parts = list_of(sum());
  for (;;) {
    const bool is_negated = sees("not") && sees("in", 1);
    if (is_negated) take();
    if (!sees("in") && !sees("==") && !sees("!=") && !sees("<") && !sees("<=") && !sees(">") && !sees(">="))
      break;
    const std::string& symbol = take().text;
    parts.push_back(labelled(is_negated ? "not in" : symbol, sum()));
  }
  return parts.size() == 1 ? std::move(parts[0]) : node(kComparison, std::move(parts));
}

Expression ExpressionParser::chain(std::initializer_list<std::string_view> operators, Part part) {
  std::vector<Expression> parts = list_of((this->*part)());
  while (std::ranges::any_of(operators, [&](std::string_view symbol) { return sees(symbol); })) {
    const std::string& symbol = take().text;
    parts.push_back(labelled(symbol, (this->*part)()));
  }
  return parts.size() == 1 ? std::move(parts[0]) : node(kOperators, std::move(parts));
}

Expression ExpressionParser::filtered() {
  Expression value = signed_value();
  for (;;) {
    if (accept("|")) {
      const std::string& name = take_name();
      value = node(kFilter, arguments_after(std::move(value)), name);
    } else if (accept("is")) {
      value = test(std::move(value));
    } else {
      return value;
    }
  }
}

Expression ExpressionParser::test(Expression value) {
  const bool is_negated = accept("not");
  const std::string& name = take_name();
  const Lexeme::Kind next = peek().kind;
  const bool has_bare_argument =
      next == Lexeme::Kind::kString || next == Lexeme::Kind::kNumber || sees("[") ||
      (next == Lexeme::Kind::kName && !sees("else") && !sees("or") && !sees("and") && !sees("if"));
  Expression tested = node(
      kTest,
      has_bare_argument ? list_of(std::move(value), postfix(primary())) : arguments_after(std::move(value)),
      name);
  return is_negated ? node(kNot, list_of(std::move(tested))) : std::move(tested);
}

Expression ExpressionParser::signed_value() {
  if (!sees("-") && !sees("+")) return postfix(primary());
  const DepthGuard guard(depth_);
  const std::string& sign = take().text;
  return node(kOperators, list_of(literal(std::int64_t{0}), labelled(sign, signed_value())));
}

Expression ExpressionParser::primary() {
  if (peek().kind == Lexeme::Kind::kString) {
    Text joined;
    while (peek().kind == Lexeme::Kind::kString) joined.append(take().text);
    return literal(std::move(joined));
  }
  if (peek().kind == Lexeme::Kind::kNumber) {
    const std::string& digits = take().text;
    if (const auto whole = parse_number<std::int64_t>(digits)) return literal(*whole);
    const auto real = parse_number<double>(digits);
    if (!real || digits.find_first_of(".eE") == std::string::npos) unsupported("number", digits);
    return literal(*real);
  }
  if (peek().kind != Lexeme::Kind::kName) return brackets();
  if (accept("true") || accept("True")) return literal(true);
  if (accept("false") || accept("False")) return literal(false);
  if (accept("none") || accept("None")) return literal(None{});
  return node(kVariable, {}, take().text);
}

Expression ExpressionParser::brackets() {
  if (accept("(")) {
    Expression inner = sees(")") ? node(kList, {}) : tuple();
    expect(")");
    return inner;
  }
  const bool is_dict = accept("{");
  if (!is_dict && !accept("[")) unexpected("a value");
  const std::string_view closing = is_dict ? "}" : "]";
  std::vector<Expression> items;
  while (!accept(closing)) {
    items.push_back(expression());
    if (is_dict) {
      expect(":");
      items.push_back(expression());
    }
    if (!sees(closing)) expect(",");
  }
  return node(is_dict ? kDict : kList, std::move(items));
}

Expression ExpressionParser::postfix(Expression value) {
  for (;;) {
    if (sees("(")) {
      value = node(kCall, arguments_after(std::move(value)));
    } else if (accept("[")) {
      value = subscript(std::move(value));
    } else if (!accept(".")) {
      return value;
    } else if (peek().kind == Lexeme::Kind::kNumber) {
      value = node(kItem, list_of(std::move(value), primary()));
    } else {
      const std::string& name = take_name();
      const Expression::Kind kind = sees("(") ? kMethod : kMember;
      value = node(kind, arguments_after(std::move(value)), name);
    }
  }
}

Expression ExpressionParser::subscript(Expression value) {
  const auto bound = [&] { return sees(":") || sees("]") ? literal(None{}) : expression(); };
  if (sees("]")) unexpected("an index");
  std::vector<Expression> operands = list_of(std::move(value), bound());
  while (operands.size() < 4 && accept(":")) operands.push_back(bound());
  expect("]");
  if (operands.size() == 2) return node(kItem, std::move(operands));
  operands.resize(4, literal(None{}));
  return node(kSlice, std::move(operands));
}

std::vector<Expression> ExpressionParser::arguments_after(Expression value) {
  std::vector<Expression> operands = list_of(std::move(value));
  if (!accept("(")) return operands;
  while (!accept(")")) {
    if (sees("*") || sees("**")) unsupported("unpacking of arguments with", take().text);
    std::string label;
    if (peek().kind == Lexeme::Kind::kName && sees("=", 1)) {
      label = take().text;
      take();
    }
    operands.push_back(labelled(label, expression()));
    if (!sees(")")) expect(",");
  }
  return operands;
}

}  // namespace keel::jinja
