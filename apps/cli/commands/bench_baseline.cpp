#include "cli/commands/bench_baseline.h"

#include <tuple>

#include "base/errors.h"
#include "base/strings.h"
#include "formats/json_file.h"
#include "os/files.h"
#include "os/text_file.h"

namespace keel::cli {
namespace {

Result<std::vector<Json>> read_rows(const std::string& path) {
  KEEL_ASSIGN(const std::string bytes, read_file(path, Json::kMaxBytes));
  const Result<std::string> text = text::decode_text_file(bytes);
  KEEL_TRY(text.status().within(path));
  const Result<Json> whole = formats::parse_json_file(*text, path);
  if (whole.ok()) return whole->is_array() ? whole->elements() : std::vector{*whole};

  std::vector<Json> rows;
  std::size_t number = 0;
  for (const std::string_view line : split(*text, '\n')) {
    ++number;
    if (trim(line).empty()) continue;
    const Result<Json> row = formats::parse_json_file(line, fmt::format("{}, line {}", path, number));
    if (!row.ok()) return rows.empty() ? whole.status() : row.status();
    rows.push_back(*row);
  }
  if (rows.empty()) return whole.status();
  return rows;
}

std::string_view file_name(std::string_view path) {
  path = path.substr(0, path.find_last_not_of("/\\") + 1);
  return path.substr(path.find_last_of("/\\") + 1);
}

}  // namespace

Result<Baseline> Baseline::read(const std::string& path) {
  KEEL_ASSIGN(const std::vector<Json> rows, read_rows(path));
  Baseline baseline;
  std::size_t number = 0;
  for (const Json& row : rows) {
    ++number;
    if (row["error"].string()) continue;
    const auto wrong = [&](std::string_view key) {
      return error(StatusCode::kBadData,
                   "{}: row {} has {} as its {}. --compare reads the output of 'keel bench -o json' or "
                   "'llama-bench -o json'.",
                   path, number, row[key].excerpt(), key);
    };
    Entry entry{.rate = row["avg_ts"].real().value_or(0)};
    if (!(entry.rate > 0)) return wrong("avg_ts");
    if (!row["model_filename"].string()) return wrong("model_filename");
    entry.test.model = *row["model_filename"].string();
    entry.test.devices = row["devices"].string().value_or("");
    entry.test.split_mode = row["split_mode"].string().value_or("");
    entry.test.shares = row["tensor_split"].string().value_or("");
    entry.test.accelerator_layers = static_cast<std::int32_t>(row["n_gpu_layers"].integer().value_or(-1));
    entry.test.key_type = row["type_k"].string() == "q8_0" ? DType::kQ8_0 : DType::kF16;
    entry.test.value_type = row["type_v"].string() == "q8_0" ? DType::kQ8_0 : DType::kF16;
    for (const auto& [key, field] : {std::pair{"n_threads", &entry.test.threads},
                                     {"n_batch", &entry.test.batch_size},
                                     {"n_ubatch", &entry.test.pass_tokens},
                                     {"n_parallel", &entry.test.sequences},
                                     {"n_depth", &entry.test.depth},
                                     {"n_prompt", &entry.test.prompt},
                                     {"n_gen", &entry.test.generated}}) {
      const std::int64_t value = row[key].is_null() ? *field : row[key].integer().value_or(-1);
      *field = static_cast<std::int32_t>(value);
      if (value < 0 || *field != value) return wrong(key);
    }
    baseline.entries_.push_back(std::move(entry));
  }
  return baseline;
}

std::optional<double> Baseline::rate(const BenchCase& test) const {
  const auto likeness = [&](const BenchCase& old) {
    return std::tuple(old.threads == test.threads, old.model == test.model, old.devices == test.devices,
                      old.shares == test.shares, old.accelerator_layers == test.accelerator_layers,
                      old.split_mode == test.split_mode, old.pass_tokens == test.pass_tokens,
                      old.batch_size == test.batch_size, old.key_type == test.key_type,
                      old.value_type == test.value_type);
  };
  const Entry* best = nullptr;
  for (const Entry& entry : entries_) {
    const BenchCase& old = entry.test;
    if (old.test_name() != test.test_name() || file_name(old.model) != file_name(test.model)) continue;
    if (best == nullptr || likeness(old) >= likeness(best->test)) best = &entry;
  }
  return best != nullptr ? std::optional(best->rate) : std::nullopt;
}

}  // namespace keel::cli
