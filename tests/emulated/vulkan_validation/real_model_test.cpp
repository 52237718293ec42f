// A model with published weights.

#include "integration/vulkan/fixture.h"
#include "keel/engine/fetch.h"
#include "support/cli_fixture.h"

namespace keel::test {
namespace {

using PublishedModel = OnShim;

TEST_F(PublishedModel, GivesTheGreedyTextOfTheCpu) {
  const Result<std::string> model = fetch_model("HuggingFaceTB/SmolLM2-135M-Instruct");
  if (!model.ok()) GTEST_SKIP() << model.status().message();
  const auto text_on = [&](const std::string& device) {
    const Outcome outcome =
        keel({"run", "-m", *model, "-p", "The history of sailing ships began long ago, when people first",
              "-n", "48", "--temp", "0", "--device", device},
             posing_as(""));
    EXPECT_TRUE(exits_with(outcome, 0));
    return outcome.out;
  };
  const std::string expected = text_on("cpu");
  EXPECT_GT(expected.size(), 100U);
  EXPECT_EQ(text_on("vulkan"), expected);
}

}  // namespace
}  // namespace keel::test
