// `keel check`, with every message of the layers as a failure.

#include <filesystem>

#include "backends/vulkan/buffer.h"
#include "integration/vulkan/fixture.h"
#include "support/cli_fixture.h"

namespace keel::test {
namespace {

class Validated : public OnShim {
 protected:
  Launch with_layers(const std::string& pose) const {
    folder.write("vk_layer_settings.txt",
                 "khronos_validation.validate_sync = true\n"
                 "khronos_validation.report_flags = error,warn,perf\n"
                 "khronos_validation.debug_action = VK_DBG_LAYER_ACTION_LOG_MSG\n"
                 "khronos_validation.log_filename = stdout\n");
    // The layers need a newer C++ library than the system's.
    Launch launch = posing_as(pose);
    launch.environment.insert(launch.environment.end(),
                              {{"VK_LAYER_PATH", KEEL_LAYERS},
                               {"LD_PRELOAD", KEEL_LAYERS_RUNTIME},
                               {"VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation"},
                               {"VK_LAYER_SETTINGS_PATH", folder.path()}});
    return launch;
  }

  /// The report must be all that is printed.
  void expect_clean_check(const std::string& pose, const std::string& flags, int cases,
                          int most_unsupported = 0) const {
    const Outcome outcome = keel(words("check -o json " + flags), with_layers(pose));
    ASSERT_TRUE(exits_with(outcome, 0)) << outcome.out;
    EXPECT_EQ(outcome.err, "");
    const Result<Json> report = Json::parse(outcome.out, "the report");
    ASSERT_TRUE(report.ok()) << outcome.out.substr(0, 3000);
    EXPECT_GE((*report)["passed"].integer().value_or(0), cases);
    EXPECT_LE((*report)["unsupported"].integer().value_or(INT32_MAX), most_unsupported);
  }
};

TEST_F(Validated, WithEveryFeature) {
  expect_clean_check("", "--device vulkan:integer_dot=1:cooperative_matrices=1", 7150);
}

// Without `matmul_bits`, the check sees a single wrong bit of a weight.
TEST_F(Validated, IntegerDotProductsAreExact) {
  expect_clean_check("", "--device vulkan:integer_dot=1 --filter /exact", 300);
}

// Only attention with the heads of MLA and wider ones needs more local memory than that.
TEST_F(Validated, WithTheMinimumLimits) { expect_clean_check("minimal", "--device vulkan", 7150, 12); }

/// Fills one buffer twice with no barrier between, and starts too many groups.
TEST(Careless, DISABLED_MakesAHazard) {
  using vulkan::api;
  const auto context = must(vulkan::Context::open(must(vulkan::find_hardware()).front()));
  const auto buffer = must(vulkan::Buffer::create(*context, 256, vulkan::Buffer::Kind::kOnDevice));
  const auto pool = must(context->make_command_pool(0));
  VkCommandBuffer commands = must(context->make_command_buffer(pool.get()));
  const VkCommandBufferBeginInfo usage{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  ASSERT_EQ(api().vkBeginCommandBuffer(commands, &usage), VK_SUCCESS);
  for (const std::uint32_t value : {1, 2})
    api().vkCmdFillBuffer(commands, buffer.handle(), 0, VK_WHOLE_SIZE, value);
  api().vkCmdDispatch(commands, 70000, 1, 1);
}

TEST_F(Validated, TheLayersWouldReportAHazardAndAnExceededLimit) {
  Launch launch = with_layers("minimal broken");
  launch.program = std::filesystem::read_symlink("/proc/self/exe");
  launch.environment.emplace_back("GTEST_OUTPUT", "");
  const Outcome outcome = keel(words("--gtest_also_run_disabled_tests --gtest_filter=Careless.*"), launch);
  EXPECT_TRUE(contains(outcome.out, "WRITE_AFTER_WRITE")) << outcome.out;
  EXPECT_TRUE(contains(outcome.out, "maxComputeWorkGroupCount")) << outcome.out;
}

}  // namespace
}  // namespace keel::test
