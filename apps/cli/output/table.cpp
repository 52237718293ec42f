#include "cli/output/table.h"

#include <algorithm>

#include "base/json_value.h"
#include "base/strings.h"
#include "cli/flags/values.h"
#include "cli/output/console.h"

namespace keel::cli {
namespace {

/// One long value does not widen its whole column.
constexpr std::size_t kMaxColumnWidth = 64;

std::size_t count_characters(std::string_view text) {
  return std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xC0) != 0x80; });
}

std::string json_object(const Row& row) {
  JsonValue object = JsonValue::object();
  for (const Field& field : row) {
    if (!field.value.absent()) object[std::string(field.name)] = field.value.value();
  }
  return json_line(object);
}

std::string csv_line(const Row& row, bool is_header) {
  std::vector<std::string> cells;
  for (const Field& field : row) cells.push_back(is_header ? std::string(field.name) : field.value.csv());
  return join(cells, ",") + "\n";
}

template <class Text>
std::string markdown_line(const Row& row, std::span<const std::size_t> widths, Text text_of) {
  std::string line = "|";
  for (std::size_t column = 0; column < row.size(); ++column) {
    const std::string text = text_of(row[column], widths[column]);
    const std::string padding(widths[column] - std::min(widths[column], count_characters(text)), ' ');
    line += " " + (row[column].align == Align::kRight ? padding + text : text + padding) + " |";
  }
  return line + "\n";
}

std::string markdown_header(const Row& row, std::span<const std::size_t> widths) {
  return markdown_line(row, widths, [](const Field& field, std::size_t) { return std::string(field.name); }) +
         markdown_line(row, widths, [](const Field& field, std::size_t width) {
           return std::string(width - 1, '-') + (field.align == Align::kRight ? ':' : '-');
         });
}

}  // namespace

void add_format_option(CommandLine& line, Format& format) {
  line.add_value("-o,--output", "FORMAT", "md (default), json, jsonl or csv",
                 [&format](std::string_view text) -> Status {
                   KEEL_ASSIGN(const std::size_t choice, parse_choice(text, {"md", "json", "jsonl", "csv"}));
                   format = static_cast<Format>(choice);
                   return {};
                 });
}

Status TablePrinter::add(const Row& row) {
  const bool is_first = std::exchange(empty_, false);
  switch (format_) {
    case Format::kJson: return print((is_first ? "[\n  " : ",\n  ") + json_object(row));
    case Format::kJsonLines: return print(json_object(row) + "\n");
    case Format::kCsv: return print((is_first ? csv_line(row, true) : "") + csv_line(row, false));
    case Format::kMarkdown: break;
  }
  if (is_first) {
    for (const Field& field : row)
      widths_.push_back(std::max({field.width, field.name.size(), std::size_t{3}}));
    KEEL_TRY(print(markdown_header(row, widths_)));
  }
  return print(
      markdown_line(row, widths_, [](const Field& field, std::size_t) { return field.value.markdown(); }));
}

Status TablePrinter::finish() {
  return format_ == Format::kJson ? print(empty_ ? "[]\n" : "\n]\n") : Status();
}

Status print_table(Format format, std::vector<Row> rows) {
  if (format == Format::kMarkdown) {
    for (const Row& row : rows) {
      for (std::size_t column = 0; column < row.size(); ++column) {
        std::size_t& width = rows.front()[column].width;
        width = std::max(width, std::min(count_characters(row[column].value.markdown()), kMaxColumnWidth));
      }
    }
  }
  TablePrinter printer(format);
  for (const Row& row : rows) KEEL_TRY(printer.add(row));
  return printer.finish();
}

Status print_record(Format format, const Row& row) {
  return print_table(format == Format::kJson ? Format::kJsonLines : format, {row});
}

}  // namespace keel::cli
