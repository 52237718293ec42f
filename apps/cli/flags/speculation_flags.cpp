#include "cli/flags/speculation_flags.h"

#include "base/errors.h"
#include "cli/flags/values.h"
#include "cli/job.h"
#include "runtime/drafter_choice.h"

namespace keel::cli {

void SpeculationFlags::declare(CommandLine& line) {
  line.add_value("--spec-type", "TYPE,...", "auto (default), none, ngram, grammar, draft-mtp, draft-simple",
                 [this](std::string_view text) {
                   // As in llama.cpp, a repeated option adds to the list.
                   options_.types =
                       (std::exchange(has_types_, true) ? options_.types + "," : "") + std::string(text);
                   return engine::DrafterChoice::parse(text).status();
                 });
  const auto into_model = [this](bool on_hub) {
    return into(draft_model_, [on_hub](std::string_view text) { return ModelSource::parse(text, on_hub); });
  };
  line.add_value("-md,--model-draft,--spec-draft-model", "PATH", "A small model that drafts for this one",
                 into_model(false));
  line.add_value("-hfd,-hfrd,--hf-repo-draft,--spec-draft-hf", "NAME", "The same, from the hub",
                 into_model(true));
  line.add_value(
      "-devd,--device-draft,--spec-draft-device", "DEVICE", "Where it runs (default: the first local device)",
      into(options_.draft_devices, [](std::string_view text) { return DeviceSpec::parse_list(text); }));
  line.add_value("--draft,--draft-n,--draft-max,--spec-draft-n-max", "N",
                 "Most tokens in a draft (default: 15)", into_integer(options_.max_tokens, 0));
  line.add_flag("--no-spec-adaptive", "Verify whole drafts, whether or not that pays",
                [this] { options_.adapts = false; });
  line.add_flag("--spec-default", "", [] {});
  line.add_check([this] {
    const Result<engine::DrafterChoice> choice = engine::DrafterChoice::parse(options_.types);
    const bool lacks_model = choice.ok() && choice->draft_model && draft_model_.name.empty();
    return lacks_model ? Status(kInvalid, "--spec-type draft-simple needs --model-draft") : Status();
  });
}

Result<ContextOptions> SpeculationFlags::added_to(ContextOptions options) const {
  options.speculation = options_;
  KEEL_ASSIGN(const engine::DrafterChoice choice, engine::DrafterChoice::parse(options_.types));
  if (draft_model_.name.empty() || !choice.takes_file() || options_.max_tokens == 0) return options;
  KEEL_TRY(check_devices(options_.draft_devices));
  KEEL_ASSIGN(options.speculation.draft_model, read_on_leader([&] { return draft_model_.local_path(); }));
  return options;
}

}  // namespace keel::cli
