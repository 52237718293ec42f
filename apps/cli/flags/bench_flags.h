#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cli/flags/model_flags.h"
#include "cli/flags/speculation_flags.h"
#include "cli/output/bench_report.h"

namespace keel::cli {

struct DeviceChoice {
  std::string text;
  std::vector<DeviceSpec> specs;
};

/// The options of `keel bench`. After parsing, the defaults are filled in.
struct BenchFlags {
  using Sweep = std::vector<std::int32_t>;

  std::vector<ModelSource> models;
  std::vector<DeviceChoice> devices;
  WorkerFlags workers;
  std::vector<SplitMode> split_modes;
  std::vector<std::vector<float>> shares;
  std::vector<std::optional<std::int32_t>> accelerator_layers;
  std::vector<DType> key_types, value_types;
  Sweep threads, batch_sizes, pass_sizes, sequences, depths, prompts, generations;
  std::vector<std::pair<std::int32_t, std::int32_t>> tests;  ///< Prompt and generated tokens.
  std::vector<std::string> prompt_files;                     ///< If there are any, they replace the tests.
  SpeculationFlags speculation;
  std::int32_t repetitions = 5;
  std::int32_t delay_seconds = 0;
  bool warm_up = true;
  ModelOptions unswept{.recover = false};
  BenchColumns columns;
  std::string baseline_path;
  Format format = Format::kMarkdown;

  void declare(CommandLine& line);
  /// Every way in which a model is to be opened, but for its devices.
  std::vector<ModelOptions> model_options() const;
  /// Every context in which the tests of one opened model are to run.
  std::vector<BenchCase> contexts(const BenchCase& placement) const;

 private:
  Status add_models(std::string_view text, bool on_hub);
  Status add_accelerator_layers(std::string_view text);
  Status add_combined_test(std::string_view text);
  Status check_some_device() const;
  Status complete();
};

}  // namespace keel::cli
