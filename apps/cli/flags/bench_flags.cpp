#include "cli/flags/bench_flags.h"

#include <filesystem>

#include "base/errors.h"
#include "base/strings.h"
#include "cli/flags/values.h"

namespace keel::cli {
namespace {

/// Appends each item of a list with commas.
template <class Value, class Parse>
Setter into_list(std::vector<Value>& values, Parse parse) {
  return [&values, parse](std::string_view text) -> Status {
    for (const std::string_view item : split(text, ',')) {
      KEEL_ASSIGN(values.emplace_back(), parse(item));
    }
    return {};
  };
}

Result<DeviceChoice> parse_device_choice(std::string_view text) {
  if (text.empty()) return wrong_value(text, "a device");
  KEEL_ASSIGN(std::vector<DeviceSpec> specs, DeviceSpec::parse_list(text, '/'));
  return DeviceChoice{std::string(text), std::move(specs)};
}

/// Replaces each of the options with one copy for every value. No values leave the default.
template <class Options, class Values, class Field>
void multiply(std::vector<Options>& all, const Values& values, Field Options::*field) {
  if (values.empty()) return;
  for (Options& options : std::exchange(all, {})) {
    for (const auto& value : values) {
      options.*field = value;
      all.push_back(options);
    }
  }
}

}  // namespace

void BenchFlags::declare(CommandLine& line) {
  line.add_value("-m,--model", "PATH,...", "GGUF files or Hugging Face folders",
                 [this](std::string_view text) { return add_models(text, false); });
  line.add_value("-hf,-hfr,--hf-repo", "NAME,...", "Models on the hub, as OWNER/NAME[:QUANT]",
                 [this](std::string_view text) { return add_models(text, true); });
  add_hub_options(line);
  line.add_value("-p,--n-prompt", "N,...", "Prompt lengths; 0 for none (default: 512)",
                 into_sweep(prompts, 0));
  line.add_value("-n,--n-gen", "N,...", "Tokens to generate; 0 for none (default: 128)",
                 into_sweep(generations, 0));
  line.add_value("-pg,--prompt-gen", "P,G", "Also time a prompt and a generation together",
                 [this](std::string_view text) { return add_combined_test(text); });
  line.add_value("-d,--n-depth", "N,...", "Tokens already in the cache (default: 0)", into_sweep(depths, 0));
  line.add_value("-npl,--sequences", "N,...", "Sequences that each do the test, together (default: 1)",
                 into_sweep(sequences, 1));
  line.add_value("-ctk,--cache-type-k", "TYPE,...", "Cached keys: f16 (default) or q8_0",
                 into_list(key_types, parse_cache_type));
  line.add_value("-ctv,--cache-type-v", "TYPE,...", "Cached values: f16 (default) or q8_0",
                 into_list(value_types, parse_cache_type));
  line.add_value("-t,--threads", "N,...", "CPU threads (default: one per core)",
                 into_sweep(threads, 1, kMaxThreads));
  line.add_value("-b,--batch-size", "N,...", "Tokens per decode call (default: 2048)",
                 into_sweep(batch_sizes, 1));
  line.add_value("-ub,--ubatch-size", "N,...", "Tokens per forward pass (default: 512)",
                 into_sweep(pass_sizes, 1));
  line.add_value("-dev,--device", "DEVICE,...", "'/' joins devices, as in cpu,cpu/opencl:0 (default: auto)",
                 into_list(devices, parse_device_choice));
  line.add_value("-sm,--split-mode", "MODE,...", "layer (default), tensor or none",
                 into_list(split_modes, parse_split_mode));
  line.add_value("-ts,--tensor-split", "N/N,...", "Each device's share of the model",
                 into_list(shares, parse_shares));
  line.add_value("-ngl,--gpu-layers,--n-gpu-layers", "N,...", "Only the last N layers go to accelerators",
                 [this](std::string_view text) { return add_accelerator_layers(text); });
  add_override_options(line, unswept);
  line.add_value("-nopo,--no-op-offload", "0|1", "With 1, no long prompt sends the CPU's experts to a card",
                 [this](std::string_view text) -> Status {
                   KEEL_ASSIGN(const std::int32_t is_off, parse_integer(text, 0, 1));
                   unswept.borrow_experts = is_off == 0;
                   return {};
                 });
  add_deterministic_option(line, unswept.deterministic);
  workers.declare(line);
  line.add_value("-f,--prompt-file", "FILE", "Time its answer with and without speculation; may be repeated",
                 [this](std::string_view text) { return into_text(prompt_files.emplace_back())(text); });
  speculation.declare(line);
  line.add_value("-r,--repetitions", "N", "Of each test (default: 5)",
                 into_integer(repetitions, 1, 1'000'000));
  line.add_value("--delay", "SECONDS", "A pause before each test", into_integer(delay_seconds, 0, 86'400));
  line.add_flag("--no-warmup", "Skip the untimed first run", [this] { warm_up = false; });
  line.add_value("--compare", "FILE.json", "Add the speed-up over these earlier results",
                 into_text(baseline_path));
  add_format_option(line, format);
  line.add_check([this] {
    if (speculation.names_drafters() && prompt_files.empty())
      return Status(kInvalid, "the tests on random tokens never speculate. Give a real prompt with -f.");
    return complete();
  });
}

Status BenchFlags::add_models(std::string_view text, bool on_hub) {
  std::error_code absent;
  const bool is_one_path = !on_hub && std::filesystem::exists(text, absent);  // It may hold a comma.
  for (const std::string_view name : is_one_path ? std::vector{text} : split(text, ',')) {
    KEEL_ASSIGN(ModelSource source, ModelSource::parse(name, on_hub));
    models.push_back(std::move(source));
  }
  return {};
}

Status BenchFlags::add_accelerator_layers(std::string_view text) {
  for (const std::string_view item : split(text, ',')) {
    if (const auto single = parse_accelerator_layers(item); single.ok()) {
      accelerator_layers.push_back(*single);
      continue;
    }
    KEEL_ASSIGN(const Sweep counts, parse_sweep(item, 0, kMaxCount));
    accelerator_layers.insert(accelerator_layers.end(), counts.begin(), counts.end());
  }
  return {};
}

std::vector<ModelOptions> BenchFlags::model_options() const {
  std::vector<ModelOptions> all = {unswept};
  multiply(all, accelerator_layers, &ModelOptions::accelerator_layers);
  multiply(all, split_modes, &ModelOptions::split);
  multiply(all, shares, &ModelOptions::shares);
  multiply(all, threads, &ModelOptions::threads);
  return all;
}

std::vector<BenchCase> BenchFlags::contexts(const BenchCase& placement) const {
  std::vector<BenchCase> all = {placement};
  multiply(all, batch_sizes, &BenchCase::batch_size);
  multiply(all, pass_sizes, &BenchCase::pass_tokens);
  multiply(all, key_types, &BenchCase::key_type);
  multiply(all, value_types, &BenchCase::value_type);
  multiply(all, sequences, &BenchCase::sequences);
  multiply(all, depths, &BenchCase::depth);
  return all;
}

Status BenchFlags::add_combined_test(std::string_view text) {
  const std::vector<std::string_view> parts = split(text, ',');
  if (parts.size() != 2) return wrong_value(text, "two numbers, such as 512,128");
  KEEL_ASSIGN(const std::int32_t prompt, parse_integer(parts[0], 0));
  KEEL_ASSIGN(const std::int32_t generated, parse_integer(parts[1], 0));
  tests.emplace_back(prompt, generated);
  return {};
}

/// A wrong device among right ones fails only its own rows.
Status BenchFlags::check_some_device() const {
  Status outcome;
  for (const DeviceChoice& choice : devices) {
    outcome = workers.check(choice.specs);
    if (outcome.ok()) outcome = check_devices(choice.specs).within("--device " + printable(choice.text));
    if (outcome.ok()) break;
  }
  return outcome;
}

Status BenchFlags::complete() {
  if (models.empty())
    return {StatusCode::kInvalidArgument, "a model (-m PATH or -hf OWNER/NAME) is required"};
  KEEL_TRY(check_some_device());
  if (!prompt_files.empty() &&
      !(prompts.empty() && tests.empty() && depths.empty() && sequences.empty() && baseline_path.empty()))
    return {kInvalid, "--prompt-file does not go with -p, -pg, -d, -npl or --compare"};
  if (!prompt_files.empty()) prompts = {0};
  if (devices.empty()) devices.emplace_back();
  columns = {.batch_sizes = !batch_sizes.empty() || !pass_sizes.empty(),
             .split = !accelerator_layers.empty() || !split_modes.empty() || !shares.empty(),
             .cache_types = !key_types.empty() || !value_types.empty()};
  for (const auto& [sweep, fallback] : {std::pair{&batch_sizes, 2048},
                                        {&pass_sizes, 512},
                                        {&depths, 0},
                                        {&prompts, 512},
                                        {&generations, 128}}) {
    if (sweep->empty()) sweep->push_back(fallback);
  }
  const auto combined = std::exchange(tests, {});
  for (const std::int32_t prompt : prompts) tests.emplace_back(prompt, 0);
  for (const std::int32_t generated : generations) tests.emplace_back(0, generated);
  tests.insert(tests.end(), combined.begin(), combined.end());
  std::erase(tests, std::pair(0, 0));
  return tests.empty() ? Status(StatusCode::kInvalidArgument, "-p 0 -n 0 leaves nothing to measure")
                       : Status();
}

}  // namespace keel::cli
