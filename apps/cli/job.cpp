#include "cli/job.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <future>
#include <map>
#include <thread>

#include "base/errors.h"
#include "base/hash.h"
#include "base/strings.h"
#include "cli/flags/common_flags.h"
#include "cli/flags/values.h"
#include "cli/flags/worker_flags.h"
#include "cli/output/console.h"
#include "os/threads.h"
#include "os/trace.h"
#include "runtime/job_model.h"

namespace keel::cli {
namespace {

constexpr std::string_view kOptionsOfOneRank =
    "--model --hf-repo --hf-token --offline --device --threads --rpc --token-file --insecure --out --verbose "
    "--log-disable --trace --api-key --api-key-file";
/// The leader reports what all ranks know, and its exit makes mpirun end the others within this time.
constexpr std::chrono::seconds kLeadersTurn{3};

comm::Launch own_launch;
std::shared_ptr<comm::Job> current_job;
double rank_timeout_seconds = 0;

/// MPI cannot be told to give up while it starts or shuts down, so a rank that is missing then ends the
/// process.
Status within_time_limit(std::string_view done, const std::function<Status()>& step) {
  constexpr double kTimeoutsToWait = 8;
  const std::chrono::duration<double> limit(kTimeoutsToWait * rank_timeout_seconds);
  const Status late = error(StatusCode::kIoError,
                            "some rank has not {} within {:g} s. Check its machine, or raise --rpc-timeout.",
                            done, limit.count());
  std::promise<void> finished;
  KEEL_ASSIGN(std::thread watchdog, start_thread([&, ended = finished.get_future()] {
                if (ended.wait_for(limit) == std::future_status::ready) return;
                print_error(late.message());
                std::_Exit(1);
              }));
  Status outcome = guarded(step);
  finished.set_value();
  watchdog.join();
  return outcome;
}

Status join_ranks() {
  KEEL_ASSIGN(current_job, comm::Job::join(rank_timeout_seconds));
  return {};
}

Status leave_ranks() {
  KEEL_TRY(current_job->group().leave());
  return within_time_limit("left", [] { return current_job->group().shut_down(); });
}

}  // namespace

Status parse_and_join(CommandLine& line) {
  own_launch = comm::find_launch();
  set_muted(!is_leader());
  std::string trace_path;
  line.add_output("--trace", "FILE.json", "Write a timeline for ui.perfetto.dev", into_text(trace_path));
  KEEL_TRY(parse_with_common_flags(line));
  if (!trace_path.empty() && is_leader()) KEEL_TRY(trace::start(trace_path));
  if (own_launch.size == 1) return {};
  rank_timeout_seconds = line.workers->timeout_seconds();
  KEEL_TRY(within_time_limit("joined", join_ranks));

  const std::vector<std::string_view> own = split(kOptionsOfOneRank, ' ');
  std::map<std::string, std::string> shared = {{"the command", std::string(line.name())}};
  for (const auto& [option, value] : line.given()) {
    if (std::ranges::find(own, option) != own.end()) continue;
    const auto [entry, is_new] = shared.try_emplace(option, value);
    if (!is_new) entry->second += " " + value;
  }
  return current_job->require_same(std::vector<comm::Job::Setting>(shared.begin(), shared.end()));
}

Status leave_job(const Status& outcome) {
  Status result = outcome;
  if (current_job && outcome.ok()) result = guarded(leave_ranks);
  if (result.ok() || is_leader()) return result;
  if (current_job && !outcome.ok() && !current_job->group().failure().ok())
    result = current_job->group().failure();
  std::this_thread::sleep_for(kLeadersTurn);
  return result.within(current_job ? current_job->label(own_launch.rank)
                                   : fmt::format("rank {}", own_launch.rank));
}

bool is_leader() { return own_launch.rank == 0; }

std::size_t job_size() { return own_launch.size; }

void cancel_job(const Status& cause) {
  if (current_job) current_job->group().cancel(cause);
}

Status job_failure() { return current_job ? current_job->group().failure() : Status(); }

Result<Model> open_together(const std::string& path, const ModelOptions& options) {
  return current_job ? engine::open_in_job(path, options, current_job) : Model::open(path, options);
}

Result<std::vector<Token>> tokenize_together(const Model& model, std::string_view text,
                                             const TokenizeOptions& options) {
  KEEL_ASSIGN(std::vector<Token> tokens, model.tokenize(text, options));
  if (!current_job) return tokens;
  const std::uint64_t hash =
      stable_hash({reinterpret_cast<const char*>(tokens.data()), tokens.size() * sizeof(Token)});
  KEEL_TRY(require_same("the model's tokenizer", fmt::format("{} tokens, {:016x}", tokens.size(), hash)));
  return tokens;
}

Status agree(const Status& own) { return current_job ? current_job->agree(own) : own; }

Status require_same(const std::string& name, const std::string& value) {
  const comm::Job::Setting setting{name, value};
  return current_job ? current_job->require_same({&setting, 1}) : Status();
}

Result<std::string> read_on_leader(const std::function<Result<std::string>()>& read) {
  if (!current_job) return read();
  KEEL_ASSIGN(std::vector<std::string> texts,
              current_job->gather(is_leader() ? guarded(read) : std::string()));
  return std::move(texts.front());
}

}  // namespace keel::cli
