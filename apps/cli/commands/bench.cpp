#include <thread>

#include "base/errors.h"
#include "base/strings.h"
#include "cli/commands/bench_prompts.h"
#include "cli/commands/commands.h"
#include "cli/flags/bench_flags.h"
#include "cli/job.h"
#include "cli/output/console.h"

namespace keel::cli {
namespace {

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
    KEEL_TRY(require_same("the numbers of models, devices and thread counts",
                          fmt::format("{}, {} and {}", flags_.models.size(), flags_.devices.size(),
                                      std::max<std::size_t>(flags_.threads.size(), 1))));
    for (const ModelSource& source : flags_.models) {
      const Result<std::string> path = guarded([&] { return source.local_path(); });
      for (const DeviceChoice& devices : flags_.devices) {
        for (ModelOptions options : flags_.model_options()) {
          options.quick_start = !flags_.warm_up;
          const auto open = [&] { return open_model(path, devices, options); };
          Subject subject{open, open()};
          BenchCase test = describe_placement(devices.text, options, subject.model);
          if (job_size() > 1) test.devices += fmt::format(" x{}", job_size());
          test.model = path.ok() ? *path : source.name;
          KEEL_TRY(run_model(subject, test));
        }
      }
    }
    if (!flags_.prompt_files.empty()) return print_table(flags_.format, std::move(prompt_rows_));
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
    bool is_lost = false;  ///< With a device. The next test opens it anew.
  };

  Result<Model> open_model(const Result<std::string>& path, const DeviceChoice& devices,
                           ModelOptions options) const {
    const Status prepared = guarded([&]() -> Status {
      KEEL_TRY(path.status());
      KEEL_TRY(flags_.workers.check(devices.specs));
      KEEL_ASSIGN(options.devices, flags_.workers.resolve(devices.specs));
      return {};
    });
    KEEL_TRY(agree(prepared));
    return open_together(*path, options);
  }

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

  Status run_model(Subject& subject, const BenchCase& placement) {
    for (BenchCase& test : flags_.contexts(placement)) {
      for (const auto& sizes : flags_.tests) {
        std::tie(test.prompt, test.generated) = sizes;
        KEEL_TRY(flags_.prompt_files.empty() ? run_case(subject, test) : run_prompts(subject, test));
      }
    }
    return {};
  }

  Status run_prompts(const Subject& subject, const BenchCase& test) {
    KEEL_TRY(subject.model.status());
    for (const std::string& path : flags_.prompt_files) {
      KEEL_ASSIGN(Row row, time_prompt(*subject.model, flags_, test, path));
      if (!row.empty()) prompt_rows_.push_back(std::move(row));
    }
    return {};
  }

  /// Fails only if the row cannot be printed, or the job cannot go on.
  Status run_case(Subject& subject, const BenchCase& test) {
    if (std::exchange(subject.is_lost, false)) subject.model = subject.open();
    if (subject.model.ok()) std::this_thread::sleep_for(std::chrono::seconds(flags_.delay_seconds));
    const auto start = std::chrono::system_clock::now();
    auto times = guarded([&] { return measure(subject, test); });
    KEEL_TRY(job_failure());
    const BenchResult result{test, subject.model.ok() ? &subject.model->info() : nullptr, start,
                             std::move(times)};
    ++rows_;
    if (const Status& failure = result.nanoseconds.status(); !failure.ok()) {
      ++failures_;
      if (is_leader() && failure.message() != last_failure_.message()) print_error(failure);
      last_failure_ = failure;
    }
    KEEL_TRY(report_.add(result));
    if (subject.model.ok() && result.nanoseconds.status().code() == StatusCode::kUnavailable)
      subject = {subject.open, Status(StatusCode::kUnavailable, {}), false, true};
    return {};
  }

  const BenchFlags& flags_;
  BenchReport report_;
  std::vector<Row> prompt_rows_;
  std::size_t rows_ = 0;
  std::size_t failures_ = 0;
  Status last_failure_;
};

Status bench(CommandLine& line) {
  BenchFlags flags;
  flags.declare(line);
  KEEL_TRY(parse_and_join(line));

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
