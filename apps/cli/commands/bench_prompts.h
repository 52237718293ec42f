#pragma once

#include "cli/commands/bench_case.h"
#include "cli/flags/bench_flags.h"

namespace keel::cli {

/// Answers the prompt in a file greedily, without speculation and then with it, and returns a row that
/// compares the two. On the other ranks of a job, it follows the leader and returns an empty row.
Result<Row> time_prompt(const Model& model, const BenchFlags& flags, const BenchCase& test,
                        const std::string& path);

}  // namespace keel::cli
