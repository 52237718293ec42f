#pragma once

#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>

#include "conformance/op_cases.h"
#include "support/sanitizers.h"
#include "support/status_checks.h"
#include "support/temp_dir.h"

namespace keel::test {

/// Skips its test, with the reason, where there is no OpenCL device. Sanitizers slow the driver's compiler
/// and see nothing inside kernels, so tests give them few kernels.
class OpenCl : public ::testing::Test {
 protected:
  void SetUp() override;
};

/// The first device, with options such as ":fp16=0", and without the user's program cache.
Device open_opencl(std::string_view options = "");

/// Compares with `reference` every op case or layer case whose name matches one of the shell patterns, each
/// of which must match some case.
void expect_cases_pass(const Device& device, std::initializer_list<const char*> patterns);

/// Runs disabled tests of this program in a process of their own, with variables such as "A=1 B=2".
struct ChildRun {
  int status = 0;  ///< As a shell gives it.
  std::string output;
};
ChildRun run_in_child(std::string_view filter, const std::string& variables = "");

}  // namespace keel::test
