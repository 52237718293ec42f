#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/json.h"
#include "cli/flags/command_line.h"
#include "keel/base/status.h"

namespace keel::cli {

enum class Format : std::uint8_t { kMarkdown, kJson, kJsonLines, kCsv };

/// Declares -o.
void add_format_option(CommandLine& line, Format& format);

/// A value in a table. The default is absent, which JSON leaves out and the other formats leave empty.
class Cell {
 public:
  Cell() = default;
  /// The text may hold any bytes, and stays text in every format.
  Cell(std::string text);
  Cell(std::string_view text) : Cell(std::string(text)) {}
  Cell(const char* text) : Cell(std::string(text)) {}
  Cell(bool value);
  Cell(std::int64_t number);
  Cell(std::uint64_t number);
  template <std::integral T>
  Cell(T number) : Cell(std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>{number}) {}
  /// NaN and infinity become text, since JSON has no such numbers.
  Cell(double number);
  Cell(float number);

  template <class Values>
  static Cell list(const Values& values) {
    Cell list = empty_list();
    for (const auto& value : values) list.append(Cell(value));
    return list;
  }

  bool absent() const { return !value_; }
  /// The cell must not be absent.
  const JsonValue& value() const { return *value_; }
  std::string csv() const;
  std::string markdown() const;

 private:
  static Cell empty_list();
  void append(const Cell& element);
  /// The value as CSV and Markdown show it, before their escapes.
  std::string plain_text() const;

  std::shared_ptr<JsonValue> value_;
};

/// Serializes a value on one line, with a space after each colon and comma. It escapes every control
/// character, since the text may come from a file and go to a terminal.
std::string json_line(const JsonValue& value);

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
