#include "convert/convert.h"

#include "base/strings.h"
#include "cli/commands/commands.h"
#include "cli/flags/common_flags.h"
#include "cli/flags/model_flags.h"
#include "cli/flags/values.h"
#include "cli/output/console.h"
#include "os/host.h"

namespace keel::cli {
namespace {

Status convert(CommandLine& line) {
  std::vector<std::string> type_names;
  for (const DType type : models::convert_types())
    type_names.push_back(ascii_lower(models::convert_type_name(type)));

  ModelSource source;
  std::string output_path;
  std::string importance_path;
  models::ConvertOptions options{.progress = show_byte_progress, .threads = default_thread_count()};
  source.declare(line);
  line.add_output("--out,--outfile", "FILE.gguf", "The file to write", into_text(output_path));
  require(line, output_path, "--out FILE.gguf");
  line.add_value(
      "--type,--outtype", "TYPE", join(type_names, ", ") + " (default: unchanged)",
      [&](std::string_view text) -> Status {
        KEEL_ASSIGN(const std::size_t choice, parse_choice(text, {type_names.begin(), type_names.end()}));
        options.type = models::convert_types()[choice];
        return {};
      });
  line.add_value("--imatrix", "FILE", "An importance matrix, from keel imatrix or llama-imatrix",
                 into_text(importance_path));
  line.add_value("--byte-order", "ORDER", "little (default) or big", [&](std::string_view text) -> Status {
    KEEL_ASSIGN(const std::size_t choice, parse_choice(text, {"little", "big"}));
    options.byte_order = choice == 0 ? std::endian::little : std::endian::big;
    return {};
  });
  line.add_value("-t,--threads", "N", "Threads (default: one per core)",
                 into_integer(options.threads, 1, kMaxThreads));
  KEEL_TRY(parse_with_common_flags(line));

  models::ImportanceMatrix importance;
  if (!importance_path.empty()) {
    KEEL_ASSIGN(importance, models::ImportanceMatrix::read(importance_path));
    options.importance = &importance;
  }
  KEEL_ASSIGN(const formats::ModelFile file, source.open_file());
  return models::convert(file, output_path, options);
}

}  // namespace

const Command kConvert = {
    {"convert", "Write a model as one GGUF file, in another type or byte order",
     "The file appears complete or not at all.\n\n"
     "Example:\n  keel convert -m SmolLM2-135M-Instruct/ --out smollm-q8_0.gguf --type q8_0"},
    convert};

}  // namespace keel::cli
