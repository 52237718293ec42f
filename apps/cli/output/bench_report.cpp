#include "cli/output/bench_report.h"

#include <array>
#include <cmath>
#include <ctime>
#include <numeric>

#include "base/errors.h"
#include "base/strings.h"
#include "cli/output/console.h"
#include "cli/output/remedies.h"
#include "keel/base/version.h"
#include "os/host.h"

namespace keel::cli {
namespace {

struct Spread {
  double mean = 0;
  double deviation = 0;  ///< Of the sample.
};

template <class T>
Spread spread_of(const std::vector<T>& samples) {
  if (samples.empty()) return {};
  const auto count = static_cast<double>(samples.size());
  const double mean = std::accumulate(samples.begin(), samples.end(), 0.0) / count;
  double squares = 0;
  for (const T sample : samples) squares += std::pow(static_cast<double>(sample) - mean, 2);
  return {mean, count > 1 ? std::sqrt(squares / (count - 1)) : 0};
}

/// Tokens per second of each repetition; none if the test failed.
std::vector<double> rates_of(const BenchResult& result) {
  std::vector<double> rates;
  if (!result.nanoseconds.ok()) return rates;
  const double tokens =
      (static_cast<double>(result.test.prompt) + result.test.generated) * result.test.sequences;
  for (const std::int64_t time : *result.nanoseconds)
    rates.push_back(tokens * 1e9 / static_cast<double>(time));
  return rates;
}

std::string short_count(std::uint64_t count) {
  const auto value = static_cast<double>(count);
  return value < 1e9 ? fmt::format("{:.2f} M", value / 1e6) : fmt::format("{:.2f} B", value / 1e9);
}

std::string model_type(const ModelInfo& model) { return model.architecture + " " + model.file_type; }

std::string iso_time(std::chrono::system_clock::time_point time) {
  const std::time_t seconds = std::chrono::system_clock::to_time_t(time);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%FT%TZ", std::gmtime(&seconds))};
}

Row row_for_people(const BenchResult& result, BenchColumns columns) {
  const auto& [test, model, start, times] = result;
  const Spread rate = spread_of(rates_of(result));
  Row row = {{"model", model != nullptr ? model_type(*model) : test.model, Align::kLeft, 16},
             {"size", model != nullptr ? format_bytes(model->weight_bytes) : "", Align::kRight, 10},
             {"params", model != nullptr ? short_count(model->parameter_count) : "", Align::kRight, 8},
             {"device", test.devices, Align::kLeft, 14},
             {"threads", test.threads > 0 ? Cell(test.threads) : Cell(), Align::kRight}};
  if (columns.split) {
    row.push_back({"ngl", test.accelerator_layers, Align::kRight});
    row.push_back({"sm", test.split_mode, Align::kLeft, 5});
    row.push_back({"ts", test.shares, Align::kLeft, 9});
  }
  if (columns.batch_sizes) {
    row.push_back({"n_batch", test.batch_size, Align::kRight});
    row.push_back({"n_ubatch", test.pass_tokens, Align::kRight});
  }
  if (columns.cache_types) {
    row.push_back({"type_k", cache_type_name(test.key_type), Align::kRight});
    row.push_back({"type_v", cache_type_name(test.value_type), Align::kRight});
  }
  row.push_back({"test", test.test_name(), Align::kRight, 14});
  row.push_back({"t/s", times.ok() ? fmt::format("{:.2f} ± {:.2f}", rate.mean, rate.deviation) : "error",
                 Align::kRight, 17});
  return row;
}

Row row_for_programs(const BenchResult& result) {
  const auto& [test, model, start, times] = result;
  const std::vector<std::int64_t> samples = times.ok() ? *times : std::vector<std::int64_t>();
  const std::vector<double> rates = rates_of(result);
  const auto measured = [&](Cell value) { return rates.empty() ? Cell() : std::move(value); };
  std::vector<std::string_view> backends;
  std::vector<std::string_view> accelerators;
  for (const DeviceInfo& device :
       model != nullptr ? std::span(model->devices) : std::span<const DeviceInfo>()) {
    backends.push_back(device.name);
    if (device.name != "cpu") accelerators.push_back(device.description);
  }
  return {{"build_commit", fmt::format("keel-{}", version())},
          {"build_number", 0},
          {"cpu_info", cpu_name()},
          {"gpu_info", join(accelerators, ", ")},
          {"backends", model != nullptr ? join(backends, ",") : Cell()},
          {"model_filename", test.model},
          {"model_type", model != nullptr ? model_type(*model) : Cell()},
          {"model_size", model != nullptr ? model->weight_bytes : Cell()},
          {"model_n_params", model != nullptr ? model->parameter_count : Cell()},
          {"n_batch", test.batch_size},
          {"n_ubatch", test.pass_tokens},
          {"n_threads", test.threads},
          {"type_k", cache_type_name(test.key_type)},
          {"type_v", cache_type_name(test.value_type)},
          {"n_gpu_layers", test.accelerator_layers},
          {"split_mode", test.split_mode},
          {"flash_attn", true},
          {"devices", test.devices},
          {"tensor_split", test.shares},
          {"n_prompt", test.prompt},
          {"n_gen", test.generated},
          {"n_depth", test.depth},
          {"n_parallel", test.sequences},
          {"test_time", iso_time(start)},
          {"avg_ns", measured(std::llround(spread_of(samples).mean))},
          {"stddev_ns", measured(std::llround(spread_of(samples).deviation))},
          {"avg_ts", measured(spread_of(rates).mean)},
          {"stddev_ts", measured(spread_of(rates).deviation)},
          {"samples_ns", measured(Cell::list(samples))},
          {"samples_ts", measured(Cell::list(rates))},
          {"error", times.ok() ? Cell() : with_flag(times.status()).message()}};
}

}  // namespace

Status BenchReport::add(const BenchResult& result) {
  const bool for_people = format_ == Format::kMarkdown;
  Row row = for_people ? row_for_people(result, columns_) : row_for_programs(result);
  if (baseline_) {
    Cell cell;
    if (const std::optional<double> old_rate = baseline_->rate(result.test); !old_rate) {
      print_note(
          fmt::format("--compare: no earlier row has {} of {}", result.test.test_name(), result.test.model));
    } else if (result.nanoseconds.ok()) {
      const double speedup = spread_of(rates_of(result)).mean / *old_rate;
      cell = for_people ? Cell(fmt::format("{:.2f}x", speedup)) : Cell(speedup);
    }
    row.push_back({for_people ? "speed-up" : "speedup", cell, Align::kRight});
  }
  return table_.add(row);
}

}  // namespace keel::cli
