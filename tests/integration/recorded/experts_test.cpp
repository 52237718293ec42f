// Where the experts go when a model does not fit on its accelerator.

#include "keel/backends/devices.h"
#include "recording.h"
#include "support/engine_helpers.h"

namespace keel::test {
namespace {

class Experts : public ::testing::Test {
 protected:
  static constexpr std::int64_t kLayerBytes = std::int64_t{4} * 3 * 64 * 80 * 4;

  /// What the accelerator holds, once the model has given the right logits.
  std::int64_t held_with(ModelOptions options, std::int64_t budget = 1 << 30) const {
    options.deterministic = true;  // Or a probe would find that the CPU is faster.
    const Device accelerator = must(open_device("reference:memory=" + std::to_string(budget)));
    const Model opened = must(open_on(model.folder.path(), {accelerator, must(open_device("cpu"))}, options));
    EXPECT_LE(logit_error(opened, model.expected, 1), kMaxNmse);
    return static_cast<std::int64_t>(accelerator.memory_used());
  }

  const RecordedModel model{"mixtral"};
  const std::int64_t whole = held_with({});
};

TEST_F(Experts, OfTheFirstLayersStayInRamWhenAsked) {
  EXPECT_EQ(held_with({.cpu_expert_layers = 1}), whole - kLayerBytes);
  EXPECT_EQ(held_with({.cpu_expert_layers = 999}), whole - 2 * kLayerBytes);
}

TEST_F(Experts, LeaveTheAcceleratorBeforeAttentionDoes) {
  EXPECT_EQ(held_with({}, whole - kLayerBytes / 2), whole - kLayerBytes);
  EXPECT_EQ(held_with({}, whole - 3 * kLayerBytes / 2), whole - 2 * kLayerBytes);
}

TEST_F(Experts, GoWhereAPatternSendsThem) {
  const DeviceSpec cpu{.driver = "cpu"};
  EXPECT_EQ(held_with({.overrides = {{R"(blk\.1\.ffn_(up|down)_exps)", cpu}}}), whole - 2 * kLayerBytes / 3);
  const std::string path = model.folder.path();
  EXPECT_TRUE(fails_with(Model::open(path, {.overrides = {{"(", cpu}}}).status(),
                         StatusCode::kInvalidArgument, {"("}));
  EXPECT_TRUE(
      fails_with(Model::open(path, {.overrides = {{"exps", {.driver = "cuda", .index = 7}}}}).status(),
                 StatusCode::kInvalidArgument, {"cuda:7"}));
}

}  // namespace
}  // namespace keel::test
