#include <algorithm>

#include "jinja/expression_parser.h"
#include "jinja/failure.h"

namespace keel::jinja {
namespace {

class StatementParser : ExpressionParser {
 public:
  StatementParser(std::vector<Lexeme> lexemes, int& line) : ExpressionParser(std::move(lexemes), line) {}

  /// Up to the name in one of these tags, or with none to the end.
  Body body(std::initializer_list<std::string_view> ends) {
    const DepthGuard guard(depth());
    Body statements;
    while (peek().kind != Lexeme::Kind::kEnd) {
      const Lexeme& first = take();
      if (first.kind == Lexeme::Kind::kTag &&
          std::ranges::any_of(ends, [&](std::string_view end) { return sees(end); }))
        return statements;
      Statement& statement = statements.emplace_back(Statement{.line = first.line});
      if (first.kind == Lexeme::Kind::kData) {
        statement.expressions.push_back({.literal = Text(first.text)});
        continue;
      }
      if (first.kind == Lexeme::Kind::kOutput) {
        statement.expressions.push_back(tuple());
      } else {
        read_tag(statement);
      }
      close();
    }
    if (ends.size() > 0) unexpected(fmt::format("'{}'", *ends.begin()));
    return statements;
  }

 private:
  void close() {
    if (peek().kind != Lexeme::Kind::kClose) unexpected("the end of the tag");
    take();
  }

  /// Closes the tag, and returns the name in the one that ends the body.
  std::string_view add_body(Statement& statement, std::initializer_list<std::string_view> ends) {
    close();
    statement.bodies.push_back(body(ends));
    return take().text;
  }

  void read_tag(Statement& statement) {
    const std::string& name = take_name();
    if (name == "if") return read_if(statement);
    if (name == "for") return read_for(statement);
    if (name == "set") return read_set(statement);
    if (name == "macro") return read_macro(statement);
    if (name == "generation") {  // transformers' mark on what the assistant says.
      statement.kind = Statement::Kind::kBlock;
      add_body(statement, {"endgeneration"});
    } else if (loops_ > 0 && (name == "break" || name == "continue")) {
      statement.kind = name == "break" ? Statement::Kind::kBreak : Statement::Kind::kContinue;
    } else if (name.starts_with("end") || name == "else" || name == "elif" || name == "break" ||
               name == "continue") {
      fail("'{}' belongs to nothing", printable(name));
    } else {
      unsupported("tag", name);
    }
  }

  void read_if(Statement& statement) {
    statement.kind = Statement::Kind::kIf;
    std::string_view next = "elif";
    while (next == "elif") {
      statement.expressions.push_back(tuple());
      next = add_body(statement, {"endif", "elif", "else"});
    }
    if (next == "else") add_body(statement, {"endif"});
  }

  void read_targets(Statement& statement) {
    const bool is_enclosed = accept("(");
    do {
      statement.names.push_back(take_name());
    } while (accept(","));
    if (is_enclosed) expect(")");
  }

  void read_for(Statement& statement) {
    statement.kind = Statement::Kind::kFor;
    read_targets(statement);
    expect("in");
    statement.expressions.push_back(disjunction());
    if (accept("if")) statement.expressions.push_back(expression());
    if (sees("recursive")) unsupported("kind of loop", "recursive");
    ++loops_;
    const std::string_view next = add_body(statement, {"endfor", "else"});
    --loops_;
    if (next == "else") add_body(statement, {"endfor"});
  }

  void read_set(Statement& statement) {
    statement.kind = Statement::Kind::kSet;
    read_targets(statement);
    if (statement.names.size() == 1 && accept(".")) {
      statement.kind = Statement::Kind::kSetMember;
      statement.names.push_back(take_name());
    }
    if (sees("|")) unsupported("filter on a block of", "set");
    if (accept("=")) {
      statement.expressions.push_back(tuple());
      return;
    }
    const int loops = std::exchange(loops_, 0);
    add_body(statement, {"endset"});
    loops_ = loops;
  }

  void read_macro(Statement& statement) {
    statement.kind = Statement::Kind::kMacro;
    statement.names.push_back(take_name());
    if (loops_ > 0 || in_macro_) unsupported("inner macro", statement.names[0]);
    expect("(");
    while (!accept(")")) {
      statement.names.push_back(take_name());
      statement.expressions.push_back(accept("=") ? expression() : Expression());
      if (!sees(")")) expect(",");
    }
    in_macro_ = true;
    add_body(statement, {"endmacro"});
    in_macro_ = false;
  }

  int loops_ = 0;
  bool in_macro_ = false;
};

}  // namespace

Body parse(std::string_view source, int& line) { return StatementParser(lex(source, line), line).body({}); }

}  // namespace keel::jinja
