// `pull`, `list` and `rm`, which work on the hub's cache.

#include <cstdlib>

#include "base/errors.h"
#include "cli/commands/commands.h"
#include "cli/flags/common_flags.h"
#include "cli/flags/model_flags.h"
#include "cli/flags/values.h"
#include "cli/output/console.h"
#include "hub/inventory.h"
#include "hub/settings.h"

namespace keel::cli {
namespace {

std::string hub_cache() {
  return hub::read_settings([](const char* variable) { return std::getenv(variable); }).cache;
}

void declare_hub_name(CommandLine& line, ModelSource& source) {
  const Setter set = into(source, [](std::string_view text) { return ModelSource::parse(text, true); });
  line.set_operand(set);
  line.add_value("-hf,-hfr,--hf-repo", "NAME", "The model, in place of the first argument", set);
  require(line, source.name, "a model's name (OWNER/NAME[@REVISION][:QUANT])");
}

Status pull_model(CommandLine& line) {
  ModelSource source;
  declare_hub_name(line, source);
  add_hub_options(line);
  KEEL_TRY(parse_with_common_flags(line));
  KEEL_ASSIGN(const std::string path, source.local_path());
  return print(path + "\n");
}

Status list_models(CommandLine& line) {
  Format format = Format::kMarkdown;
  add_format_option(line, format);
  KEEL_TRY(parse_with_common_flags(line));
  KEEL_ASSIGN(const std::vector<hub::CachedModel> models, hub::list_cached(hub_cache()));
  std::vector<Row> rows;
  for (const auto& [name, path, bytes] : models) {
    const bool is_for_people = format == Format::kMarkdown;
    rows.push_back(
        {{"name", name}, {"size", is_for_people ? Cell(format_bytes(bytes)) : Cell(bytes), Align::kRight}});
    if (!is_for_people) rows.back().push_back({"path", path});
  }
  if (models.empty()) print_note("the cache has no models; 'keel pull OWNER/NAME' downloads one");
  return print_table(format, std::move(rows));
}

Status remove_model(CommandLine& line) {
  ModelSource source;
  declare_hub_name(line, source);
  KEEL_TRY(parse_with_common_flags(line));
  KEEL_ASSIGN(const std::uint64_t freed, hub::remove_cached(hub_cache(), source.name));
  return print(fmt::format("removed {}, which freed {}\n", printable(source.name), format_bytes(freed)));
}

}  // namespace

const Command kPull = {
    {"pull", "Download a model from the Hugging Face hub",
     "The first argument is OWNER/NAME[@REVISION][:QUANT]. The model's path is printed.\n\n"
     "Example:\n  keel pull HuggingFaceTB/SmolLM2-135M-Instruct"},
    pull_model};
const Command kList = {{"list", "List the models that have been downloaded",
                        "A name from this list goes after -hf. Other programs share the cache.\n\n"
                        "Example:\n  keel list -o json"},
                       list_models};
const Command kRemove = {
    {"rm", "Remove a downloaded model",
     "The first argument is a name from 'keel list'. OWNER/NAME removes the repository,\n"
     "@REVISION only that revision, and :QUANT only that GGUF model.\n\n"
     "Example:\n  keel rm HuggingFaceTB/SmolLM2-135M-Instruct"},
    remove_model};

}  // namespace keel::cli
