#include <array>
#include <cstdlib>
#include <exception>

#include "base/errors.h"
#include "cli/commands/commands.h"
#include "cli/job.h"
#include "cli/output/console.h"
#include "cli/output/remedies.h"
#include "keel/base/version.h"
#include "os/process.h"
#include "os/trace.h"

namespace keel::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

constexpr std::array kCommands = {&kRun,        &kChat,    &kServe,   &kEmbed,     &kPull,
                                  &kList,       &kRemove,  &kLogits,  &kTokenize,  &kBench,
                                  &kPerplexity, &kInspect, &kConvert, &kImatrix,   &kDevices,
                                  &kPlan,       &kCheck,   &kWorker,  &kCompletion};

std::string overview() {
  std::string text = "Keel runs language models.\nUsage: keel COMMAND [OPTIONS]\n\nCommands:\n";
  for (const Command* command : kCommands) {
    text += fmt::format("  {:<12}{}\n", command->usage.name, command->usage.summary);
  }
  return text +
         "\n'keel COMMAND --help' lists a command's options, and 'keel --version' prints the version.\n\n"
         "Example:\n  keel run -hf HuggingFaceTB/SmolLM2-135M-Instruct -p \"The capital of France is\" -n "
         "32\n";
}

std::string command_names() {
  std::string names;
  for (const Command* command : kCommands) names.append(command->usage.name).append("\n");
  return names;
}

int report(const Status& outcome) {
  clear_progress();
  if (outcome.ok()) return 0;
  print_error(outcome);
  return kFailure;
}

int report_wrong_usage(std::string_view message, std::string_view help_command) {
  print_error(message);
  print_diagnostic(fmt::format("See '{} --help'.\n", help_command));
  return kWrongUsage;
}

int run_command(const Command& command, std::vector<std::string> arguments) {
  CommandLine line(command.usage, std::move(arguments));
  Status own_outcome = guarded([&] { return command.run(line); });
  if (const Status traced = guarded(trace::finish); own_outcome.ok()) own_outcome = traced;
  if (line.stage() == CommandLine::Stage::kAnswered) return 0;
  const Status outcome = leave_job(own_outcome);
  if (line.stage() == CommandLine::Stage::kParsing && outcome.code() == StatusCode::kInvalidArgument) {
    return report_wrong_usage(with_flag(outcome).message(), fmt::format("keel {}", command.usage.name));
  }
  return report(outcome);
}

int dispatch(std::vector<std::string> arguments) {
  set_verbosity(Verbosity::kNormal);
  locate_libraries();
  if (arguments.empty()) {
    print_diagnostic(overview());
    return kWrongUsage;
  }
  if (arguments.size() == 2 && arguments[0] == "help") arguments = {arguments[1], "--help"};
  const std::string name = arguments.front();
  if (name == "-h" || name == "--help" || name == "help") return report(print(overview()));
  if (name == "--version") return report(print_version());
  if (name == "--list-commands") return report(print(command_names()));
  if (name == "--list-devices") return report(print_devices(Format::kMarkdown, {}));
  for (const Command* command : kCommands) {
    if (command->usage.name == name) return run_command(*command, {arguments.begin() + 1, arguments.end()});
  }
  if (name.starts_with('-')) {
    return report_wrong_usage(
        fmt::format("a command must come before {0}, as in 'keel run {0} ...'", printable(name)), "keel");
  }
  return report_wrong_usage(fmt::format("unknown command '{}'", printable(name)), "keel");
}

/// With no memory left, an exception can escape a destructor or a static initialiser, or fail to be
/// thrown at all. Runs before this program's static initialisers.
[[gnu::constructor(101)]] void report_instead_of_aborting() {
  std::set_terminate([] {
    print_error(std::current_exception() ? current_exception_status().message() : "out of memory");
    std::_Exit(kFailure);
  });
}

}  // namespace

Status print_version() { return print(fmt::format("keel {}\n", version())); }

}  // namespace keel::cli

int main(int argc, char** argv) {
  keel::set_up_process();
  try {
    return keel::cli::dispatch({argv + std::min(argc, 1), argv + argc});
  } catch (...) {
    return keel::cli::report(keel::current_exception_status());
  }
}
