#pragma once

#include <concepts>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cli/flags/command_line.h"
#include "keel/base/status.h"

namespace keel::cli {

enum class Format : std::uint8_t { kMarkdown, kJson, kJsonLines, kCsv };

/// Declares -o.
void add_format_option(CommandLine& line, Format& format);

/// A value in a table. The default is absent: left out of JSON, and empty elsewhere.
class Cell {
 public:
  Cell() = default;
  /// Any bytes. They stay text in every format.
  Cell(std::string text) : kind_(Kind::kText), text_(std::move(text)) {}
  Cell(std::string_view text) : Cell(std::string(text)) {}
  Cell(const char* text) : Cell(std::string(text)) {}
  Cell(bool value) : kind_(Kind::kLiteral), text_(value ? "true" : "false") {}
  template <std::integral T>
  Cell(T number) : kind_(Kind::kLiteral), text_(std::to_string(number)) {}
  /// NaN and infinity become text, since JSON has no such numbers.
  Cell(double number);
  Cell(float number);

  template <class Values>
  static Cell list(const Values& values) {
    Cell list("[");
    for (const auto& value : values)
      list.text_.append(list.text_.size() > 1 ? ", " : "").append(Cell(value).json());
    list.text_ += ']';
    list.kind_ = Kind::kList;
    return list;
  }

  bool absent() const { return kind_ == Kind::kAbsent; }
  std::string json() const;
  std::string csv() const;
  std::string markdown() const;

 private:
  enum class Kind : std::uint8_t { kAbsent, kText, kLiteral, kList };

  Kind kind_ = Kind::kAbsent;
  std::string text_;  ///< JSON, unless it is text.
};

enum class Align : std::uint8_t { kLeft, kRight };

struct Field {
  std::string_view name;
  Cell value;
  Align align = Align::kLeft;  ///< In Markdown.
  std::size_t width = 0;       ///< The least width of the column in Markdown.
};

/// All rows of a table have the same fields.
using Row = std::vector<Field>;

/// Prints each row to standard output as it comes. The first row sets the columns.
class TablePrinter {
 public:
  explicit TablePrinter(Format format) : format_(format) {}

  Status add(const Row& row);
  Status finish();

 private:
  Format format_;
  bool empty_ = true;
  std::vector<std::size_t> widths_;
};

/// Prints a table whose Markdown columns fit their contents.
Status print_table(Format format, std::vector<Row> rows);
/// Prints a table of one row, which in JSON is an object and not an array.
Status print_record(Format format, const Row& row);

}  // namespace keel::cli
