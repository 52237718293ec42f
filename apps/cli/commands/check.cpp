#include "keel/conformance/check.h"

#include <cmath>

#include "base/errors.h"
#include "cli/commands/check_model.h"
#include "cli/commands/commands.h"
#include "cli/flags/common_flags.h"
#include "cli/flags/values.h"
#include "cli/output/console.h"
#include "conformance/op_bench.h"
#include "keel/backends/devices.h"
#include "os/child_process.h"

namespace keel::cli {
namespace {

/// More than this are left to the JSON output.
constexpr std::size_t kFailuresShown = 30;

/// A vendor's library does not survive a fork, so this process must not start one before the suite runs.
Status check_devices_in_child(std::span<const DeviceSpec> devices, const CheckOptions& options) {
  const auto body = [&](const StatusSink& send) { send(check_devices(devices)); };
  return run_in_child(body, std::identity(), options.time_limit).status();
}

Status run_suite(const std::string& name, const DeviceOpener& open, const CheckOptions& options,
                 Format format) {
  KEEL_ASSIGN(const CheckReport report, check_device(open, options));
  std::vector<std::string> failures;
  for (const CaseResult& each : report.cases) {
    if (each.verdict == Verdict::kUnsupported)
      log_message(LogLevel::kDebug, fmt::format("unsupported: {}: {}", each.name, each.message));
    if (each.verdict != Verdict::kFailed) continue;
    failures.push_back(each.name + ": " + each.message);
    if (failures.size() <= kFailuresShown) print_diagnostic("failed: " + failures.back() + "\n");
  }
  if (failures.size() > kFailuresShown) print_diagnostic("... -o json lists every failure.\n");
  Row row = {{"device", name},
             {"passed", report.count(Verdict::kPassed), Align::kRight},
             {"failed", failures.size(), Align::kRight},
             {"unsupported", report.count(Verdict::kUnsupported), Align::kRight}};
  if (format != Format::kMarkdown) row.push_back({"failures", Cell::list(failures)});
  KEEL_TRY(print_record(format, row));
  return report.status();
}

Row timing_row(const conformance::OpBench& bench, const conformance::OpTiming& op) {
  const bool ran = op.seconds > 0;
  const auto figure = [](bool known, double value) {
    return known ? Cell(std::round(value * 100) / 100) : Cell();
  };
  const double memory = bench.memory_seconds(op);
  const double arithmetic = bench.arithmetic_seconds(op);
  return {
      {"op", op.name},
      {"microseconds", figure(ran, op.seconds * 1e6), Align::kRight},
      {"gb_per_s", figure(ran, op.bytes / op.seconds * 1e-9), Align::kRight},
      {"gflop_per_s", figure(ran && op.operations > 0, op.operations / op.seconds * 1e-9), Align::kRight},
      {"ceiling", ran ? (memory >= arithmetic ? "bandwidth" : "arithmetic") : "unsupported"},
      {"percent_of_ceiling", figure(ran, 100 * std::max(memory, arithmetic) / op.seconds), Align::kRight}};
}

Status run_bench(const Device& device, std::string_view filter, Format format) {
  KEEL_ASSIGN(const conformance::OpBench bench, conformance::bench_ops(device, filter, show_progress));
  print_diagnostic(fmt::format("Bandwidth ceiling: {:.1f} GB/s, measured on {}.\n",
                               bench.bandwidth.per_second * 1e-9, bench.bandwidth.source));
  if (!bench.arithmetic.source.empty()) {
    print_diagnostic(fmt::format("Arithmetic ceiling: {:.1f} GFLOP/s, measured on {}.\n",
                                 bench.arithmetic.per_second * 1e-9, bench.arithmetic.source));
  }
  std::vector<Row> rows;
  rows.reserve(bench.timings.size());
  for (const conformance::OpTiming& op : bench.timings) rows.push_back(timing_row(bench, op));
  return print_table(format, std::move(rows));
}

Status check(CommandLine& line) {
  std::string name;
  std::vector<DeviceSpec> devices;  // The one under test, and then its peers.
  CheckOptions options{.isolate = true, .progress = show_progress};
  ModelCheck model;
  WorkerFlags workers;
  bool bench = false;
  Format format = Format::kMarkdown;
  line.add_value("-dev,--device", "DEVICE", "NAME[:INDEX][:key=value]..., the device to test",
                 into_text(name));
  line.add_value("--filter", "TEXT", "Only the cases or ops whose names contain this",
                 [&](std::string_view text) {
                   options.filter = text;
                   return Status();
                 });
  line.add_value("--peer", "DEVICE", "Also exchange arrays and events with this device; may repeat",
                 [&](std::string_view text) {
                   options.peers.emplace_back(text);
                   return Status();
                 });
  line.add_flag("--quick", "Leave out the cases with the sizes of real models",
                [&] { options.quick = true; });
  line.add_flag("--in-process", "For a debugger: let a crash end the command",
                [&] { options.isolate = false; });
  line.add_flag("--bench", "Time each op against the device's ceilings instead", [&] { bench = true; });
  model.declare(line);
  add_format_option(line, format);
  workers.declare(line);
  line.add_check([&] {
    if (name.empty() && workers.given()) name = "rpc:0";
    return Status();
  });
  require(line, name, "--device DEVICE");
  line.add_check([&]() -> Status {
    if (model.given() && (bench || !options.filter.empty()))
      return {kInvalid, "--bench and --filter do not go with a model"};
    KEEL_ASSIGN(devices, DeviceSpec::parse_list(name));
    if (devices.size() != 1 || stands_for_all(devices))
      return {kInvalid, "--device must name one device; give others with --peer"};
    KEEL_TRY(workers.check(devices));
    for (const std::string& peer : options.peers) {
      KEEL_ASSIGN(devices.emplace_back(), DeviceSpec::parse(peer));
      if (is_remote(devices.back()))
        return {kInvalid, "--peer takes a local device; give a remote one with --device"};
    }
    return (options.isolate ? check_devices_in_child(devices, options) : check_devices(devices))
        .within("--device");
  });
  KEEL_TRY(parse_with_common_flags(line));

  // Workers are reached only here, because gRPC does not survive a fork either.
  const DeviceOpener open = [&]() -> Result<Device> {
    KEEL_ASSIGN(const std::vector<DeviceSpec> resolved, workers.resolve(std::span(devices).first(1)));
    return open_device(resolved[0]);
  };
  if (!bench && !model.given()) return run_suite(name, open, options, format);
  KEEL_ASSIGN(const Device device, open());
  return bench ? run_bench(device, options.filter, format) : model.run(name, device, format);
}

}  // namespace

const Command kCheck = {
    {"check", "Test a device against the reference and the contract",
     "Fails if any case fails, or if none passes. With a model, names the first op whose\n"
     "result is not that of the reference, and lists the ops that fall back to the CPU.\n\n"
     "Example:\n  keel check --device opencl:0 --filter matmul/Q4_K"},
    check};

}  // namespace keel::cli
