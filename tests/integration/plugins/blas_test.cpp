// examples/blas, as install_example.cmake has built and installed it.

#include <cmath>

#include "support/cli_fixture.h"
#include "support/worker_process.h"

namespace keel::test {
namespace {

class Blas : public CliTest {};

TEST_F(Blas, PassesTheConformanceSuite) {
  const Json counts = json_of(words("check --quick --device blas -o json"));
  EXPECT_EQ(counts["failed"].integer(), 0);
  EXPECT_GT(counts["passed"].integer(), 500);
  EXPECT_GT(counts["unsupported"].integer(), 500);
}

TEST_F(Blas, PassesItThroughAWorker) {
  if (!has_workers()) GTEST_SKIP() << "built without gRPC";
  const WorkerProcess worker("--device blas");
  const Json counts = json_of(words("check --quick -o json --rpc", {worker.address()}));
  EXPECT_EQ(counts["failed"].integer(), 0);
  EXPECT_GT(counts["passed"].integer(), 500);
  EXPECT_GT(counts["unsupported"].integer(), 500);
  EXPECT_EQ(logits("-p the_rest_runs_on_the_client --rpc", {worker.address()}),
            logits("-p the_rest_runs_on_the_client --device blas"));
}

TEST_F(Blas, RunsAModelWithTheOtherOpsElsewhere) {
  const std::string text = " -p matrices_on_blas_and_the_rest_elsewhere";
  for (const DType type : {DType::kF32, DType::kQ4_0}) {
    write_model(model, {.type = type, .layers = 4, .tied = type == DType::kF32});
    const std::vector<float> expected = logits("--device reference" + text);
    for (const std::string devices : {"blas", "blas,hostile:seed=5 -ts 1,1", "opencl,blas -ts 1,1",
                                      "hostile:seed=6,blas,opencl -ts 1,2,1"}) {
      const std::vector<float> actual = logits("--device " + devices + text);
      ASSERT_EQ(actual.size(), expected.size());
      double error = 0;
      double size = 0;
      for (std::size_t i = 0; i < actual.size(); ++i) {
        error += std::pow(actual[i] - expected[i], 2);
        size += std::pow(expected[i], 2);
      }
      // The cache is F16 everywhere, and other devices may round what they multiply by blocks to 8 bits.
      const double tolerance = type == DType::kF32 || devices == "blas" ? 1e-3 : 2e-2;
      EXPECT_LT(std::sqrt(error / size), tolerance) << devices << " " << info(type).name;
    }
  }
}

}  // namespace
}  // namespace keel::test
