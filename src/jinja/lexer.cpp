#include "jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "base/strings.h"
#include "base/utf8.h"
#include "jinja/failure.h"

namespace keel::jinja {
namespace {

constexpr std::string_view kSpaces = " \t\n\r\f\v";
constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kNameCharacters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : rest_(source), line_(line) {}

  std::vector<Lexeme> run() && {
    while (!rest_.empty()) {
      const std::size_t start = next_opening();
      add_data(start);
      if (rest_.empty()) break;
      const char kind = take(rest_.size() > 2 && (rest_[2] == '-' || rest_[2] == '+') ? 3 : 2)[1];
      if (kind == '#') {
        skip_comment();
      } else {
        add(kind == '{' ? Lexeme::Kind::kOutput : Lexeme::Kind::kTag, "");
        const std::size_t first = lexemes_.size();
        add_tag(kind == '{' ? "}}" : "%}");
        // What follows it need not be Jinja, so the parser might never get to name it.
        if (kind == '%' && lexemes_[first].text == "raw") unsupported("tag", "raw");
      }
    }
    add(Lexeme::Kind::kEnd, "");
    return std::move(lexemes_);
  }

 private:
  void add(Lexeme::Kind kind, std::string_view text) { lexemes_.push_back({kind, std::string(text), line_}); }

  std::string_view take(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    if (!taken.empty()) at_line_start_ = taken.back() == '\n';
    return taken;
  }
  std::string_view take_all(std::string_view characters) { return take(rest_.find_first_not_of(characters)); }

  std::size_t next_opening() const {
    for (std::size_t at = rest_.find('{'); at < rest_.size() - 1; at = rest_.find('{', at + 1)) {
      if (rest_[at + 1] == '{' || rest_[at + 1] == '%' || rest_[at + 1] == '#') return at;
    }
    return rest_.size();
  }

  /// Up to an opening, less the white space that the opening takes.
  void add_data(std::size_t size) {
    const bool started_line = at_line_start_;
    std::string_view data = take(size);
    const char sign = rest_.size() > 2 ? rest_[2] : ' ';
    const std::size_t last_line = data.rfind('\n') + 1;
    if (sign == '-') {
      data = data.substr(0, data.find_last_not_of(kSpaces) + 1);
    } else if (!rest_.empty() && rest_[1] != '{' && sign != '+' && (last_line > 0 || started_line) &&
               trim(data.substr(last_line)).empty()) {
      data = data.substr(0, last_line);
    }
    if (!data.empty()) add(Lexeme::Kind::kData, data);
  }

  void skip_after_closing(char sign, bool is_block) {
    if (sign == '-') take_all(kSpaces);
    if (sign != '-' && sign != '+' && is_block && rest_.starts_with('\n')) take(1);
  }

  void skip_comment() {
    const std::size_t end = rest_.find("#}");
    if (end == std::string_view::npos) fail("a comment is not closed");
    const std::string_view comment = take(end + 2);
    skip_after_closing(end > 0 ? comment[end - 1] : ' ', true);
  }

  void add_tag(std::string_view closing) {
    for (int open_brackets = 0;;) {
      take_all(kSpaces);
      if (rest_.empty()) fail("'{}' is missing", closing);
      const char first = rest_.front();
      const std::size_t signs = first == '-' || (first == '+' && closing == "%}") ? 1 : 0;
      if (open_brackets == 0 && rest_.substr(signs).starts_with(closing)) {
        add(Lexeme::Kind::kClose, take(signs + 2));
        return skip_after_closing(first, closing == "%}");
      }
      if (first == '"' || first == '\'') {
        add_string();
      } else if (kDigits.find(first) != std::string_view::npos) {
        add_number();
      } else if (kNameCharacters.find(first) != std::string_view::npos) {
        add(Lexeme::Kind::kName, take_all(kNameCharacters));
      } else {
        open_brackets += first == '{' ? 1 : first == '}' && open_brackets > 0 ? -1 : 0;
        const std::string_view two = rest_.substr(0, 2);
        const bool is_pair =
            two == "**" || two == "//" || two == "==" || two == "!=" || two == "<=" || two == ">=";
        add(Lexeme::Kind::kSymbol, take(is_pair ? 2 : 1));
      }
    }
  }

  void add_number() {
    const bool is_member = lexemes_.back().kind == Lexeme::Kind::kSymbol && lexemes_.back().text == ".";
    std::string number(take_all("0123456789_"));
    for (const std::string_view mark : {".", "e", "e-", "e+", "E", "E-", "E+"}) {
      if (is_member || !rest_.starts_with(mark) || rest_.substr(mark.size(), 1).find_first_of(kDigits) != 0)
        continue;
      number += take(mark.size());
      number += take_all(kDigits);
    }
    std::erase(number, '_');
    add(Lexeme::Kind::kNumber, number);
  }

  void add_escape(std::string& out) {
    constexpr std::string_view kLetters = "nrtabfv\\'\"";
    constexpr std::string_view kMeanings = "\n\r\t\a\b\f\v\\'\"";
    const char letter = rest_.empty() ? ' ' : rest_.front();
    if (const std::size_t index = kLetters.find(letter); index != std::string_view::npos) {
      out += kMeanings[index];
      take(1);
    } else if (letter == 'x' || letter == 'u' || letter == 'U') {
      const std::string_view digits = take(letter == 'x' ? 3 : letter == 'u' ? 5 : 9).substr(1);
      std::uint32_t point = 0;
      if (std::from_chars(digits.begin(), digits.end(), point, 16).ptr != digits.end() || point > 0x10FFFF ||
          point >> 11 == 0x1B)
        fail("the escape '{}{}' is no character", letter, printable(digits));
      text::append_utf8(point, out);
    } else if (letter == '\n') {
      take(1);
    } else if (letter == 'N' || (letter >= '0' && letter <= '7')) {
      unsupported("escape", {&letter, 1});
    } else {
      out += '\\';
    }
  }

  void add_string() {
    const std::string ends = {take(1).front(), '\\'};
    std::string string;
    for (;;) {
      string += take(rest_.find_first_of(ends));
      if (rest_.empty()) fail("a string is not closed");
      if (take(1) != "\\") return add(Lexeme::Kind::kString, string);
      add_escape(string);
    }
  }

  std::string_view rest_;
  int& line_;
  bool at_line_start_ = true;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source, int& line) {
  std::string plain;
  for (std::size_t i = 0; i < source.size(); ++i) {
    if (!source.substr(i).starts_with("\r\n")) plain += source[i] == '\r' ? '\n' : source[i];
  }
  if (plain.ends_with('\n')) plain.pop_back();
  return Lexer(plain, line).run();
}

}  // namespace keel::jinja
