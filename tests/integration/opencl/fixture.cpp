#include "fixture.h"

#include <fmt/core.h>
#include <fnmatch.h>
#include <sys/wait.h>

#include <cstdlib>
#include <filesystem>

#include "backends/opencl/driver.h"
#include "keel/backends/devices.h"
#include "os/files.h"

namespace keel::test {

void OpenCl::SetUp() {
  const auto devices = opencl::driver().list();
  if (!devices.ok()) GTEST_SKIP() << devices.status().message();
}

Device open_opencl(std::string_view options) {
  return must(open_device("opencl:cache=0" + std::string(options)));
}

void expect_cases_pass(const Device& device, std::initializer_list<const char*> patterns) {
  const Device reference = must(open_device("reference"));
  const std::vector<conformance::GraphCase> cases = [] {
    conformance::GraphCases all = conformance::op_cases();
    add_layer_cases(all);
    return all;
  }();
  for (const char* pattern : patterns) {
    int count = 0;
    for (const conformance::GraphCase& each : cases) {
      if (fnmatch(pattern, each.name.c_str(), 0) != 0) continue;
      SCOPED_TRACE(each.name);
      const conformance::Scenario scenario = must(each.scenario());
      EXPECT_TRUE(is_ok(compare(must(run_scenario(scenario, device)), must(run_scenario(scenario, reference)),
                                each.tolerance)));
      ++count;
    }
    EXPECT_GT(count, 0) << pattern;
  }
}

ChildRun run_in_child(std::string_view filter, const std::string& variables) {
  const TempDir folder;
  const std::string command =
      fmt::format("{} '{}' --gtest_also_run_disabled_tests --gtest_filter='{}' >'{}' 2>&1", variables,
                  std::filesystem::read_symlink("/proc/self/exe").string(), filter, folder / "output");
  const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor): our own words.
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
          must(read_file(folder / "output", 1 << 24))};
}

}  // namespace keel::test
