#include "keel/conformance/check.h"

#include <algorithm>

#include "base/errors.h"
#include "conformance/op_cases.h"
#include "conformance/rig.h"
#include "os/child_process.h"

namespace keel {
namespace {

using conformance::Case;
using conformance::Cases;
using conformance::Rig;

/// Each costs a new process and a new opening of the device, and by then the verdict is clear.
constexpr int kMaxCrashes = 20;

Status matches_reference(Rig& rig, const conformance::GraphCase& each) {
  KEEL_ASSIGN(const conformance::Scenario scenario, each.scenario());
  KEEL_ASSIGN(const auto expected, rig.expected(scenario));
  KEEL_ASSIGN(const auto actual, run_scenario(scenario, rig.device()));
  return compare(
      actual, expected,
      std::max(each.tolerance, conformance::narrow_format_tolerance(rig.device().info(), scenario.graph)));
}

/// The contract comes first: a fault there explains failures everywhere else.
Cases chosen_cases(const CheckOptions& options) {
  Cases cases;
  add_queue_cases(cases);
  add_failure_cases(cases);
  std::vector<std::string> peers = {std::string(Rig::kItself), std::string(Rig::kTwin), "cpu", "hostile",
                                    "reference"};
  for (const std::string& peer : options.peers) {
    if (std::find(peers.begin(), peers.end(), peer) == peers.end()) peers.push_back(peer);
  }
  for (const std::string& peer : peers) add_peer_cases(cases, peer);
  add_storage_cases(cases);
  add_memory_cases(cases, options.isolate);
  conformance::GraphCases graphs = conformance::graph_cases();
  if (!options.quick) add_large_cases(graphs);
  for (const conformance::GraphCase& each : graphs)
    cases.push_back({each.name, [each](Rig& rig) { return matches_reference(rig, each); }});
  std::erase_if(cases, [&](const Case& each) { return each.name.find(options.filter) == std::string::npos; });
  return cases;
}

class Runner {
 public:
  Runner(const DeviceOpener& open, const CheckOptions& options)
      : open_(open), options_(options), cases_(chosen_cases(options)) {}

  Result<CheckReport> in_process() && {
    KEEL_ASSIGN(Rig rig, Rig::create(open_));
    for (const Case& each : cases_) KEEL_TRY(record(rig.judge(each.run)));
    return std::move(report_);
  }

  /// After a crash, a new child goes on with the next case.
  Result<CheckReport> isolated() && {
    for (int crashes = 1;; ++crashes) {
      KEEL_ASSIGN(const std::string end, run_rest_in_child());
      if (end.empty()) break;
      if (remaining().empty()) {
        report_.cases.push_back({"contract/close", Verdict::kFailed, "at the end, the process " + end});
        break;
      }
      const bool giving_up = crashes == kMaxCrashes;
      KEEL_TRY(record(error(StatusCode::kInternal, "the process {}{}", end,
                            giving_up ? "; after so many crashes, no later case was run" : "")));
      if (giving_up) break;
    }
    return std::move(report_);
  }

 private:
  std::span<const Case> remaining() const { return std::span(cases_).subspan(report_.cases.size()); }

  /// The child sends the outcome of opening the device, and then that of each case.
  Result<std::string> run_rest_in_child() {
    const auto body = [&](const StatusSink& send) {
      Result<Rig> rig = Rig::create(open_);
      send(rig.status());
      if (!rig.ok()) return;
      for (const Case& each : remaining()) send(rig->judge(each.run));
    };
    bool opened = false;
    const auto receive = [&](const Status& outcome) {
      return std::exchange(opened, true) ? record(outcome) : outcome;
    };
    KEEL_ASSIGN(std::string end, run_in_child(body, receive, options_.time_limit));
    if (!opened) return error(StatusCode::kInternal, "while it opened the device, the process {}", end);
    return end;
  }

  Status record(const Status& outcome) {
    CaseResult result{remaining().front().name};
    if (!outcome.ok()) {
      result.verdict = outcome.code() == StatusCode::kUnsupported ? Verdict::kUnsupported : Verdict::kFailed;
      result.message = outcome.message();
    }
    report_.cases.push_back(std::move(result));
    if (!options_.progress || options_.progress({"checking", report_.cases.size(), cases_.size()})) return {};
    return {StatusCode::kCancelled, "the check was cancelled"};
  }

  const DeviceOpener& open_;
  const CheckOptions& options_;
  Cases cases_;
  CheckReport report_;
};

}  // namespace

std::size_t CheckReport::count(Verdict verdict) const noexcept {
  return static_cast<std::size_t>(std::count_if(
      cases.begin(), cases.end(), [&](const CaseResult& each) { return each.verdict == verdict; }));
}

Status CheckReport::status() const noexcept {
  for (const CaseResult& each : cases) {
    if (each.verdict != Verdict::kFailed) continue;
    return error(StatusCode::kInternal, "{} of {} cases failed. The first is {}: {}", count(Verdict::kFailed),
                 cases.size(), each.name, each.message);
  }
  if (count(Verdict::kPassed) > 0) return {};
  if (cases.empty()) return {StatusCode::kNotFound, "no case passed: no case's name contains the filter"};
  return error(StatusCode::kUnsupported, "no case passed: the device declined all {}", cases.size());
}

Result<CheckReport> check_device(const DeviceOpener& open, const CheckOptions& options) noexcept {
  return guarded([&] {
    Runner runner(open, options);
    return options.isolate ? std::move(runner).isolated() : std::move(runner).in_process();
  });
}

}  // namespace keel
