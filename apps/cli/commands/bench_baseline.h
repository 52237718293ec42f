#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/commands/bench_case.h"

namespace keel::cli {

/// Earlier results to compare with.
class Baseline {
 public:
  /// Reads what `keel bench` or llama-bench printed with `-o json` or `-o jsonl`.
  static Result<Baseline> read(const std::string& path);

  /// The tokens per second of the same test on a model of the same file name. Among several, those of
  /// the row whose settings are closest.
  std::optional<double> rate(const BenchCase& test) const;

 private:
  struct Entry {
    BenchCase test;
    double rate = 0;
  };

  std::vector<Entry> entries_;
};

}  // namespace keel::cli
