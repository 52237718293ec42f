#include <filesystem>
#include <thread>

#include "base/errors.h"
#include "base/strings.h"
#include "cli/bench_report.h"
#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/console.h"
#include "cli/model_flags.h"
#include "cli/values.h"

namespace keel::cli {
namespace {

using Sweep = std::vector<std::int32_t>;

struct DeviceChoice {
  std::string text;
  std::vector<DeviceSpec> specs;
};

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
  KEEL_ASSIGN(std::vector<DeviceSpec> specs, parse_devices(text, '/'));
  return DeviceChoice{std::string(text), std::move(specs)};
}

/// Replaces each of the options with one copy for every value. No values leave the default.
template <class Values, class Field>
void multiply(std::vector<ModelOptions>& all, const Values& values, Field ModelOptions::*field) {
  if (values.empty()) return;
  for (ModelOptions& options : std::exchange(all, {})) {
    for (const auto& value : values) {
      options.*field = value;
      all.push_back(options);
    }
  }
}

struct BenchFlags {
  std::vector<ModelSource> models;
  std::vector<DeviceChoice> devices;
  std::vector<SplitMode> split_modes;
  std::vector<std::vector<float>> shares;
  std::vector<std::optional<std::int32_t>> accelerator_layers;
  Sweep threads, batch_sizes, pass_sizes, depths, prompts, generations;
  std::vector<std::pair<std::int32_t, std::int32_t>> tests;  ///< Prompt and generated tokens.
  std::int32_t repetitions = 5;
  std::int32_t delay_seconds = 0;
  bool warm_up = true;
  bool deterministic = false;
  BenchColumns columns;
  std::string baseline_path;
  Format format = Format::kMarkdown;

  void declare(CommandLine& line) {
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
    line.add_value("-d,--n-depth", "N,...", "Tokens already in the cache (default: 0)",
                   into_sweep(depths, 0));
    line.add_value("-t,--threads", "N,...", "CPU threads (default: one per core)",
                   into_sweep(threads, 1, kMaxThreads));
    line.add_value("-b,--batch-size", "N,...", "Tokens per decode call (default: 2048)",
                   into_sweep(batch_sizes, 1));
    line.add_value("-ub,--ubatch-size", "N,...", "Tokens per forward pass (default: 512)",
                   into_sweep(pass_sizes, 1));
    line.add_value("-dev,--device", "DEVICE,...", "'/' joins devices, as in cpu,cpu/opencl:0 (default: auto)",
                   into_list(devices, parse_device_choice));
    line.add_value("-sm,--split-mode", "MODE,...", "layer (default) or none",
                   into_list(split_modes, parse_split_mode));
    line.add_value("-ts,--tensor-split", "N/N,...", "Each device's share of the layers",
                   into_list(shares, parse_shares));
    line.add_value("-ngl,--gpu-layers,--n-gpu-layers", "N,...", "Only the last N layers go to accelerators",
                   [this](std::string_view text) { return add_accelerator_layers(text); });
    add_deterministic_option(line, deterministic);
    line.add_value("-r,--repetitions", "N", "Of each test (default: 5)",
                   into_integer(repetitions, 1, 1'000'000));
    line.add_value("--delay", "SECONDS", "A pause before each test", into_integer(delay_seconds, 0, 86'400));
    line.add_flag("--no-warmup", "Skip the untimed first run", [this] { warm_up = false; });
    line.add_value("--compare", "OLD.json", "Add the speed-up over these earlier results",
                   into_text(baseline_path));
    add_format_option(line, format);
    line.add_check([this] { return complete(); });
  }

  Status add_models(std::string_view text, bool on_hub) {
    std::error_code absent;
    const bool is_one_path = !on_hub && std::filesystem::exists(text, absent);  // It may hold a comma.
    for (const std::string_view name : is_one_path ? std::vector{text} : split(text, ',')) {
      KEEL_ASSIGN(ModelSource source, ModelSource::parse(name, on_hub));
      models.push_back(std::move(source));
    }
    return {};
  }

  Status add_accelerator_layers(std::string_view text) {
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

  /// Every way in which a model is to be opened on these devices.
  std::vector<ModelOptions> model_options(const DeviceChoice& choice) const {
    std::vector<ModelOptions> all = {{.devices = choice.specs, .deterministic = deterministic}};
    multiply(all, accelerator_layers, &ModelOptions::accelerator_layers);
    multiply(all, split_modes, &ModelOptions::split);
    multiply(all, shares, &ModelOptions::shares);
    multiply(all, threads, &ModelOptions::threads);
    return all;
  }

  Status add_combined_test(std::string_view text) {
    const std::vector<std::string_view> parts = split(text, ',');
    if (parts.size() != 2) return wrong_value(text, "two numbers, such as 512,128");
    KEEL_ASSIGN(const std::int32_t prompt, parse_integer(parts[0], 0));
    KEEL_ASSIGN(const std::int32_t generated, parse_integer(parts[1], 0));
    tests.emplace_back(prompt, generated);
    return {};
  }

  /// A wrong device among right ones fails only its own rows.
  Status check_some_device() const {
    Status outcome;
    for (const DeviceChoice& choice : devices) {
      outcome = check_devices(choice.specs).within("--device " + printable(choice.text));
      if (outcome.ok()) break;
    }
    return outcome;
  }

  /// Fills in the defaults.
  Status complete() {
    if (models.empty())
      return {StatusCode::kInvalidArgument, "a model (-m PATH or -hf OWNER/NAME) is required"};
    KEEL_TRY(check_some_device());
    if (devices.empty()) devices.emplace_back();
    columns = {.batch_sizes = !batch_sizes.empty() || !pass_sizes.empty(),
               .split = !accelerator_layers.empty() || !split_modes.empty() || !shares.empty()};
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
};

/// What the first device with threads says that it uses, which its own `threads=` may have decided.
std::int32_t threads_in_use(const ModelInfo& model) {
  for (const DeviceInfo& device : model.devices) {
    for (const auto& [key, value] : device.properties) {
      if (key == "threads") return parse_number<std::int32_t>(value).value_or(1);
    }
  }
  return 1;
}

/// The fields of a row that say where the model runs. `devices` is what the user wrote, if anything.
BenchCase describe_placement(std::string_view devices, const ModelOptions& options,
                             const Result<Model>& model) {
  BenchCase test{.devices = std::string(devices),
                 .split_mode = std::string(to_string(options.split)),
                 .accelerator_layers = options.accelerator_layers.value_or(-1),
                 .threads = model.ok() ? threads_in_use(model->info()) : options.threads};
  std::vector<std::string> pieces;
  pieces.reserve(options.shares.size());
  for (const float share : options.shares) pieces.push_back(fmt::format("{:.2f}", share));
  test.shares = pieces.empty() ? "0.00" : join(pieces, "/");
  if (!devices.empty()) return test;
  pieces.clear();
  if (model.ok()) {
    for (const DeviceInfo& device : model->info().devices) pieces.push_back(device.name);
  }
  test.devices = pieces.empty() ? "auto" : join(pieces, "/");
  return test;
}

class Benchmark {
 public:
  Benchmark(const BenchFlags& flags, std::optional<Baseline> baseline)
      : flags_(flags), report_(flags.format, flags.columns, std::move(baseline)) {}

  Status run() {
    for (const ModelSource& source : flags_.models) {
      const Result<std::string> path = guarded([&] { return source.local_path(); });
      for (const DeviceChoice& devices : flags_.devices) {
        for (const ModelOptions& options : flags_.model_options(devices)) {
          const auto open = [&] { return path.ok() ? Model::open(*path, options) : path.status(); };
          Subject subject{open, open()};
          BenchCase test = describe_placement(devices.text, options, subject.model);
          test.model = path.ok() ? *path : source.name;
          KEEL_TRY(run_model(subject, test));
        }
      }
    }
    KEEL_TRY(report_.finish());
    if (failures_ == 0) return {};
    return error(last_failure_.code(), "{} of {} tests failed", failures_, rows_);
  }

 private:
  /// A model that stays loaded from one test to the next.
  struct Subject {
    std::function<Result<Model>()> open;
    Result<Model> model;
    bool is_loaded = false;
  };

  /// Layers that were placed for a short context may leave no room for a long one, and are then placed anew.
  Result<std::vector<std::int64_t>> measure(Subject& subject, const BenchCase& test) const {
    for (;;) {
      KEEL_TRY(subject.model.status());
      auto times = time_case(*subject.model, test, flags_.repetitions, flags_.warm_up);
      const bool may_help = subject.is_loaded && subject.model->info().devices.size() > 1;
      subject.is_loaded = subject.is_loaded || times.ok();
      if (!may_help || times.status().code() != StatusCode::kOutOfMemory) return times;
      subject.model = subject.open();
      subject.is_loaded = false;
    }
  }

  Status run_model(Subject& subject, BenchCase test) {
    for (const std::int32_t batch_size : flags_.batch_sizes) {
      test.batch_size = batch_size;
      for (const std::int32_t pass_tokens : flags_.pass_sizes) {
        test.pass_tokens = pass_tokens;
        for (const std::int32_t depth : flags_.depths) {
          test.depth = depth;
          for (const auto& sizes : flags_.tests) {
            std::tie(test.prompt, test.generated) = sizes;
            KEEL_TRY(run_case(subject, test));
          }
        }
      }
    }
    return {};
  }

  /// Fails only if the row cannot be printed.
  Status run_case(Subject& subject, const BenchCase& test) {
    if (subject.model.ok()) std::this_thread::sleep_for(std::chrono::seconds(flags_.delay_seconds));
    const auto start = std::chrono::system_clock::now();
    auto times = guarded([&] { return measure(subject, test); });
    const BenchResult result{test, subject.model.ok() ? &subject.model->info() : nullptr, start,
                             std::move(times)};
    ++rows_;
    if (const Status& failure = result.nanoseconds.status(); !failure.ok()) {
      ++failures_;
      if (failure.message() != last_failure_.message()) print_error(failure.message());
      last_failure_ = failure;
    }
    return report_.add(result);
  }

  const BenchFlags& flags_;
  BenchReport report_;
  std::size_t rows_ = 0;
  std::size_t failures_ = 0;
  Status last_failure_;
};

Status bench(CommandLine& line) {
  BenchFlags flags;
  flags.declare(line);
  KEEL_TRY(parse_with_common_flags(line));

  std::optional<Baseline> baseline;
  if (!flags.baseline_path.empty()) {
    KEEL_ASSIGN(baseline, Baseline::read(flags.baseline_path));
  }
  return Benchmark(flags, std::move(baseline)).run();
}

}  // namespace

const Command kBench = {
    {"bench", "Measure the speed of prompts and of generation",
     "The method and the JSON fields are llama-bench's. Every combination of the lists is run. A\n"
     "list may hold ranges: 1-4, 0-1024+256, 32-512*2.\n\n"
     "Example:\n  keel bench -m a.gguf,b.gguf -p 512 -n 128 -t 2,4 -o json > results.json"},
    bench};

}  // namespace keel::cli
