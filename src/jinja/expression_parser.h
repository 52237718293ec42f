#pragma once

#include <initializer_list>

#include "jinja/lexer.h"
#include "jinja/syntax.h"

namespace keel::jinja {

/// Steps through lexemes, and reads the expressions among them with Jinja's precedence.
class ExpressionParser {
 protected:
  ExpressionParser(std::vector<Lexeme> lexemes, int& line) : lexemes_(std::move(lexemes)), line_(line) {}

  const Lexeme& peek(std::size_t ahead = 0) const {
    return lexemes_[std::min(next_ + ahead, lexemes_.size() - 1)];
  }
  const Lexeme& take();
  /// These three are for names and symbols.
  bool sees(std::string_view text, std::size_t ahead = 0) const;
  bool accept(std::string_view text);
  void expect(std::string_view text);
  const std::string& take_name();
  [[noreturn]] void unexpected(std::string_view wanted);

  Expression expression();
  /// Without `if`.
  Expression disjunction();
  /// An expression, or several with commas as a list.
  Expression tuple();

  std::size_t& depth() { return depth_; }

 private:
  using Part = Expression (ExpressionParser::*)();

  Expression conjunction();
  Expression negation();
  Expression comparison();
  Expression chain(std::initializer_list<std::string_view> operators, Part part);
  Expression sum() { return chain({"+", "-"}, &ExpressionParser::concatenation); }
  Expression concatenation() { return chain({"~"}, &ExpressionParser::product); }
  Expression product() { return chain({"*", "/", "//", "%"}, &ExpressionParser::power); }
  Expression power() { return chain({"**"}, &ExpressionParser::filtered); }
  Expression filtered();
  Expression signed_value();
  Expression primary();
  Expression brackets();
  Expression postfix(Expression value);
  Expression subscript(Expression value);
  Expression test(Expression value);
  /// The value, and then what is in the parentheses that follow, if any do.
  std::vector<Expression> arguments_after(Expression value);

  std::vector<Lexeme> lexemes_;
  std::size_t next_ = 0;
  int& line_;
  std::size_t depth_ = 0;
};

}  // namespace keel::jinja
