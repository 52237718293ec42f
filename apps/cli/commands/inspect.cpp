#include <algorithm>
#include <variant>

#include "base/errors.h"
#include "base/utf8.h"
#include "cli/commands/commands.h"
#include "cli/flags/common_flags.h"
#include "cli/flags/model_flags.h"
#include "cli/output/console.h"

namespace keel::cli {
namespace {

using formats::MetadataValue;

constexpr std::size_t kShownElements = 8;
constexpr std::size_t kShownBytes = 80;

Cell element_cell(const MetadataValue& value, std::size_t index) {
  const MetadataValue::Element element = value.element(index);
  if (value.type() == formats::ValueType::kF32) return static_cast<float>(std::get<double>(element));
  return std::visit([](auto item) { return Cell(item); }, element);
}

Cell value_cell(const MetadataValue& value, bool whole) {
  if (!value.is_array()) return element_cell(value, 0);
  std::vector<Cell> elements(whole ? value.size() : std::min(value.size(), kShownElements));
  for (std::size_t index = 0; index < elements.size(); ++index) elements[index] = element_cell(value, index);
  return Cell::list(elements);
}

/// Also cuts a long text, such as a chat template.
Cell short_value_cell(const MetadataValue& value) {
  if (value.is_array() || value.strings().empty() || value.strings()[0].size() <= kShownBytes) {
    return value_cell(value, false);
  }
  text::Utf8Stream whole_characters;
  return std::string(whole_characters.push(std::string_view(value.strings()[0]).substr(0, kShownBytes))) +
         "...";
}

Row summary_row(const formats::ModelFile& file) {
  std::uint64_t parameters = 0;
  std::uint64_t bytes = 0;
  for (const formats::TensorInfo& tensor : file.tensors()) {
    parameters += static_cast<std::uint64_t>(tensor.shape.element_count());
    bytes += tensor.bytes;
  }
  return {{"file", file.path()},
          {"format", file.origin().format},
          {"byte order", file.origin().byte_order == std::endian::big ? "big" : "little"},
          {"tensors", file.tensors().size(), Align::kRight},
          {"parameters", parameters, Align::kRight},
          {"size", format_bytes(bytes), Align::kRight}};
}

Status print_for_people(const formats::ModelFile& file, bool whole) {
  std::vector<Row> keys;
  for (const auto& [key, value] : file.metadata().entries()) {
    keys.push_back({{"key", key},
                    {"type", value.type_name()},
                    {"value", whole ? value_cell(value, true) : short_value_cell(value)}});
  }
  std::vector<Row> tensors;
  for (const formats::TensorInfo& tensor : file.tensors()) {
    tensors.push_back({{"tensor", tensor.name},
                       {"type", tensor.type_name()},
                       {"shape", Cell::list(tensor.shape)},
                       {"size", format_bytes(tensor.bytes), Align::kRight}});
  }
  KEEL_TRY(print_record(Format::kMarkdown, summary_row(file)));
  for (std::vector<Row>* rows : {&keys, &tensors}) {
    if (rows->empty()) continue;
    KEEL_TRY(print("\n"));
    KEEL_TRY(print_table(Format::kMarkdown, std::move(*rows)));
  }
  return {};
}

/// One table, so that the output is one document.
Status print_for_programs(const formats::ModelFile& file, Format format, bool whole) {
  TablePrinter table(format);
  const auto add = [&](Cell kind, Cell name, Cell type, Cell shape, Cell bytes, Cell value) {
    return table.add({{"kind", std::move(kind)},
                      {"name", std::move(name)},
                      {"type", std::move(type)},
                      {"shape", std::move(shape)},
                      {"bytes", std::move(bytes)},
                      {"value", std::move(value)}});
  };
  for (const auto& [key, value] : file.metadata().entries()) {
    const Cell shape = value.is_array() ? Cell::list(std::vector{value.size()}) : Cell();
    KEEL_TRY(add("metadata", key, to_string(value.type()), shape, {}, value_cell(value, whole)));
  }
  for (const formats::TensorInfo& tensor : file.tensors()) {
    KEEL_TRY(add("tensor", tensor.name, tensor.type_name(), Cell::list(tensor.shape), tensor.bytes, {}));
  }
  return table.finish();
}

Status inspect(CommandLine& line) {
  ModelSource source;
  Format format = Format::kMarkdown;
  bool whole = false;
  source.declare(line);
  add_format_option(line, format);
  line.add_flag("--full", "Print whole arrays and texts, not just their start", [&] { whole = true; });
  KEEL_TRY(parse_with_common_flags(line));

  KEEL_ASSIGN(const formats::ModelFile file, source.open_file());
  return format == Format::kMarkdown ? print_for_people(file, whole)
                                     : print_for_programs(file, format, whole);
}

}  // namespace

const Command kInspect = {
    {"inspect", "List a model's metadata and tensors",
     "Any well-formed GGUF file can be listed, also one that Keel cannot run. Shapes are in\n"
     "NumPy's order, the reverse of GGUF's.\n\n"
     "Example:\n  keel inspect -m model.gguf -o json"},
    inspect};

}  // namespace keel::cli
