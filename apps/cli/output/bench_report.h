#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

#include "cli/commands/bench_baseline.h"
#include "cli/commands/bench_case.h"
#include "cli/output/table.h"

namespace keel::cli {

struct BenchResult {
  BenchCase test;
  const ModelInfo* model = nullptr;  ///< Null if it did not open.
  std::chrono::system_clock::time_point start;
  Result<std::vector<std::int64_t>> nanoseconds;
};

/// The columns that people see only when their options were given.
struct BenchColumns {
  bool batch_sizes = false;
  bool split = false;
  bool cache_types = false;
};

/// Prints results as llama-bench does: all fields for programs, and a few for people.
class BenchReport {
 public:
  BenchReport(Format format, BenchColumns columns, std::optional<Baseline> baseline)
      : format_(format), columns_(columns), baseline_(std::move(baseline)), table_(format) {}

  Status add(const BenchResult& result);
  Status finish() { return table_.finish(); }

 private:
  Format format_;
  BenchColumns columns_;
  std::optional<Baseline> baseline_;
  TablePrinter table_;
};

}  // namespace keel::cli
