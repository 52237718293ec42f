// The kernels on Oclgrind, a simulator that reports races, accesses out of bounds and misuse of the API.

#include <array>
#include <filesystem>

#include "backends/opencl/driver.h"
#include "base/strings.h"
#include "fixture.h"

namespace keel::test {
namespace {

class Oclgrind : public OpenCl {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(KEEL_OCLGRIND)) GTEST_SKIP() << "Oclgrind is not installed";
    if (kSanitized) GTEST_SKIP() << "Oclgrind runs in the build without sanitizers";
    OpenCl::SetUp();
  }

  /// What Oclgrind reports about tests that pass.
  static std::string reports_on(std::string_view filter) {
    const TempDir folder;
    folder.write("oclgrind.icd", KEEL_OCLGRIND "\n");
    const ChildRun run = run_in_child(
        filter,
        "OCL_ICD_VENDORS=" + folder.path() +
            " OCLGRIND_DATA_RACES=1 OCLGRIND_UNIFORM_WRITES=1 OCLGRIND_CHECK_API=1 OCLGRIND_MAX_ERRORS=5");
    EXPECT_EQ(run.status, 0) << run.output;
    EXPECT_EQ(run.output.find("SKIPPED"), std::string::npos) << run.output;
    std::string reports;
    for (const std::string_view line : split(run.output, '\n')) {
      if (!line.empty() && !line.starts_with('[') && !line.starts_with("Note: Google") &&
          !line.starts_with("Running main")) {
        reports.append(line).push_back('\n');
      }
    }
    return reports;
  }
};

TEST(Simulated, DISABLED_EveryKernel) {
  const Device device = open_opencl();
  ASSERT_NE(device.info().description.find("Oclgrind"), std::string::npos);
  expect_cases_pass(device, {"matmul/F16/1x7x31/exact",
                             "matmul/F16/6x9x7/exact",
                             "matmul/F16/1x21x75/permuted-input-as-weight",
                             "matmul/Q5_0/*rows-of-weight",
                             "matmul/Q6_K/1x33x256/exact",
                             "matmul/Q8_0/9x5x800/exact",
                             "gather_rows/MXFP4/1x19x64/sliced",
                             "gather_rows/BF16/tied",
                             "cast/F16/to-BF16/permuted",
                             "scatter_rows/F16/7x5x3x17/*",
                             "add/F32/column/2x3x5x7/*",
                             "gated/F32/gelu/3x17/*",
                             "rms_norm/F32/30/2x257/*",
                             "layer_norm/F32/30/2x257/*",
                             "rope/F32/*/5x2x7x6/sliced/to-63",
                             "attention/F16/2x7x1x20x12x300/causal/plain",
                             "attention/BF16/3x10x2x7x33x64/scattered/plain",
                             "layer/experts/MXFP4/5x3x6x21x96/*",
                             "layer/experts/F16/90x2x3x40x75/clamped",
                             "layer/delta-net/*/random-slots",
                             "layer/mamba/*/1+0,6+0,2+0,1+0",
                             "layer/short-conv/*/random-slots",
                             "scatter_rows/Q8_0/7x5x3x32/permuted",
                             "attention/Q8_0/3x10x2x32x64x64/scattered/plain"});
}

/// Goes round the front end, which would refuse an output that is too small.
TEST(Simulated, DISABLED_WritesOutOfBounds) {
  GraphBuilder builder;
  const TensorType type{DType::kF32, {8}};
  const Graph graph = must(builder.build({builder.scale(builder.input("x", type), 2)}));
  const auto device = must(opencl::driver().open({"opencl", 0, {{"cache", "0"}}}));
  const auto input = must(device->allocate({type}));
  const auto output = must(device->allocate({{DType::kF32, {7}}}));
  const auto program = must(device->compile(graph, std::array{backend::Region{input.get()}},
                                            std::array{backend::Region{output.get()}}));
  const auto queue = must(device->make_queue());
  must(queue->run(*program, {}, {}));
  must(queue->finish_oldest());
}

TEST_F(Oclgrind, ReportsNothing) {
  EXPECT_EQ(reports_on("Simulated.DISABLED_EveryKernel:OpenCl.ReportsBadIndices*"), "");
}

TEST_F(Oclgrind, WouldReportAFault) {
  EXPECT_NE(reports_on("Simulated.DISABLED_WritesOutOfBounds").find("Invalid write of size 4"),
            std::string::npos);
}

}  // namespace
}  // namespace keel::test
