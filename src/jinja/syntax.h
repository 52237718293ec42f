#pragma once

#include <string>
#include <vector>

#include "jinja/value.h"

namespace keel::jinja {

struct Expression {
  enum class Kind : std::uint8_t {
    kLiteral,
    kVariable,
    kList,
    kDict,    ///< Keys and values in turn.
    kMember,  ///< `name` of the first operand.
    kItem,
    kSlice,   ///< The value, begin, end and step.
    kCall,    ///< The function and its arguments.
    kMethod,  ///< Like a filter and a test: `name`, on the first operand, with the others as arguments.
    kFilter,
    kTest,
    kNot,
    kAnd,
    kOr,
    kCondition,   ///< The value, its condition, and the other value.
    kOperators,   ///< From left to right. Each operand but the first has its operator as its `label`.
    kComparison,  ///< Likewise, and true if all hold.
  };

  Kind kind = Kind::kLiteral;
  std::string name;
  std::vector<Expression> operands;
  Value literal;
  std::string label;  ///< Of a named argument.
  std::size_t depth = 0;
};

struct Statement {
  enum class Kind : std::uint8_t {
    kOutput,
    kIf,         ///< An expression for each body but that of `else`.
    kFor,        ///< The items and perhaps a condition; the body and perhaps that of `else`.
    kSet,        ///< An expression, or a body.
    kSetMember,  ///< The same; the names are a namespace and its member.
    kMacro,  ///< The names are its own and its parameters', each of which has an expression as its default.
    kBlock,
    kBreak,
    kContinue,
  };

  Kind kind = Kind::kOutput;
  int line = 0;
  std::vector<std::string> names;
  std::vector<Expression> expressions;
  std::vector<std::vector<Statement>> bodies;
};
using Body = std::vector<Statement>;

/// `line` follows the work, so that a failure can be placed.
Body parse(std::string_view source, int& line);

}  // namespace keel::jinja
