#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "cli/flags/command_line.h"
#include "keel/engine/model.h"

// Under mpirun, every rank runs the same command, and rank 0 speaks for all. Without it, this process is a
// job of one, and these functions change nothing.

namespace keel::cli {

/// As `parse_with_common_flags`, for a command that runs a model. It then joins the job, and checks that all
/// ranks were given the same options, but for those that describe a rank's own machine.
Status parse_and_join(CommandLine& line);
/// Ends this rank's part with the command's outcome, and returns what to report.
Status leave_job(const Status& outcome);

bool is_leader();
std::size_t job_size();
/// For a rank that has failed alone, and so is out of step for good.
void cancel_job(const Status& cause);
/// Why the ranks can no longer work together, if so.
Status job_failure();

// All ranks call these, in one order.

Result<Model> open_together(const std::string& path, const ModelOptions& options);
/// Files with one vocabulary may still cut a text differently, so the ranks compare their tokens.
Result<std::vector<Token>> tokenize_together(const Model& model, std::string_view text,
                                             const TokenizeOptions& options = {});
/// Fails on all ranks if it did on any.
Status agree(const Status& own);
Status require_same(const std::string& name, const std::string& value);
/// Only the leader reads, so the others need neither the file nor standard input.
Result<std::string> read_on_leader(const std::function<Result<std::string>()>& read);

}  // namespace keel::cli
