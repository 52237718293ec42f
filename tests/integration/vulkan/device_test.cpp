// Which devices are chosen, their memory, their failures, and how runs are submitted.

#include <filesystem>
#include <fstream>

#include "conformance/layers.h"
#include "fixture.h"
#include "keel/device/array.h"
#include "support/cli_fixture.h"

namespace keel::test {
namespace {

using namespace conformance;

class Vulkan : public OnShim {
 protected:
  static Scenario scenario_of(const std::function<Value(ScenarioBuilder&)>& build) {
    return must(GraphCase{"vulkan", 0, [&](ScenarioBuilder& b) { return std::vector{build(b)}; }}.scenario());
  }
  static Status agrees(const Scenario& scenario, const Device& device, double tolerance = kSumTolerance) {
    KEEL_ASSIGN(const std::vector<conformance::Outcome> actual, run_scenario(scenario, device));
    return compare(actual, must(run_scenario(scenario, must(open_device("reference")))), tolerance);
  }
  static Scenario scaling(const Sizes& sizes) {
    return scenario_of(
        [&](ScenarioBuilder& b) { return b.scale(b.activations(b.tokens(sizes[0]), Sizes{sizes[1]}), 3); });
  }

  test::Outcome plan(const std::string& pose) const {
    return keel({"plan", "-m", write_model(folder / "model.gguf")}, posing_as(pose));
  }
};

TEST_F(Vulkan, ASoftwareDriverIsNeverTheDefault) {
  EXPECT_FALSE(must(open_device("vulkan")).info().automatic);
  EXPECT_FALSE(contains(plan("").out, "vulkan"));
  EXPECT_TRUE(contains(keel({"plan", "-m", folder / "model.gguf", "--device", "Vulkan0"}, posing_as("")).out,
                       "vulkan:0"));
}

TEST_F(Vulkan, ACardIsChosenOnlyIfItPassesTheSelfTest) {
  const test::Outcome broken = plan("card broken");
  EXPECT_TRUE(exits_with(broken, 0, {"vulkan:0 is used only if it is named", "differs from the CPU's"}));
  EXPECT_FALSE(contains(broken.out, "vulkan"));
  std::filesystem::remove_all(folder / "cache/keel/self-tests");
  EXPECT_TRUE(contains(plan("card").out, "vulkan:0"));
}

TEST_F(Vulkan, ACardThatTwoDriversOfferIsChosenOnce) {
  const std::string second = folder / "second.json";
  std::filesystem::copy(KEEL_SHIM_MANIFEST, second);
  Launch twice = posing_as("integrated");
  twice.environment[0].second += ":" + second;
  EXPECT_TRUE(contains(keel({"devices"}, twice).out, "vulkan:1"));
  const test::Outcome outcome = keel({"plan", "-m", write_model(folder / "model.gguf"), "-ts", "1,1"}, twice);
  EXPECT_TRUE(contains(outcome.out, "vulkan:0")) << outcome.out << outcome.err;
  EXPECT_FALSE(contains(outcome.out, "vulkan:1")) << outcome.out;
}

TEST_F(Vulkan, DevicesSaysWhatIsMissing) {
  EXPECT_TRUE(contains(keel({"devices"}, posing_as("old")).out, "is older than Vulkan 1.2"));
  EXPECT_TRUE(contains(keel({"devices"}, {.environment = {{"VK_ICD_FILENAMES", folder / "none.json"}}}).out,
                       "there is no Vulkan driver"));
  folder.write("libvulkan.so.1", "damaged");
  EXPECT_TRUE(contains(keel({"devices"}, {.environment = {{"LD_LIBRARY_PATH", folder.path()}}}).out,
                       "there is no Vulkan loader"));
}

TEST_F(Vulkan, BadNamesAreRefused) {
  shim::reset("minimal");
  EXPECT_TRUE(fails_with(open_device("vulkan:1"), StatusCode::kNotFound, {"highest index is 0"}));
  EXPECT_TRUE(fails_with(open_device("vulkan:speed=1"), StatusCode::kInvalidArgument, {"speed"}));
  for (const std::string option : {"subgroups", "integer_dot", "cooperative_matrices"})
    EXPECT_TRUE(
        fails_with(open_device("vulkan:" + option + "=1"), StatusCode::kUnsupported, {"has no " + option}));
}

TEST_F(Vulkan, IntegratedMemoryIsTheHostsAndACardHasItsOwn) {
  shim::reset("integrated");
  EXPECT_EQ(must(open_device("vulkan")).info().memory_pool, "host");
  shim::reset("card");
  const Device card = must(open_device("vulkan"));
  EXPECT_NE(card.info().memory_pool, "host");
  EXPECT_EQ(card.info().memory_total, 256 << 20);

  // Many tensors share a few allocations, and all that the device has promised can be had.
  std::vector<Tensor> tensors;
  while (card.memory_free() >= 1 << 20) tensors.push_back(must(card.allocate_workspace(1 << 20)));
  EXPECT_GE(tensors.size(), 180);
  EXPECT_LE(shim::calls_of("vkAllocateMemory"), 30);
  EXPECT_TRUE(fails_with(card.allocate_workspace(1 << 20), StatusCode::kOutOfMemory));
}

TEST_F(Vulkan, ItWorksOnAfterTheDriverHasRefusedMemory) {
  const Device device = must(open_device("vulkan"));
  shim::fail_call("vkAllocateMemory", 1, VK_ERROR_OUT_OF_DEVICE_MEMORY, true);
  EXPECT_TRUE(fails_with(device.allocate_workspace(30 << 20), StatusCode::kOutOfMemory,
                         {"vulkan:0", "out of memory"}));
  shim::stop_failing();
  EXPECT_EQ(device.memory_used(), 0);
  EXPECT_TRUE(is_ok(agrees(scaling({3, 17}), device)));
}

TEST_F(Vulkan, ALostDeviceStaysLostAndCanBeOpenedAgain) {
  const Device device = must(open_device("vulkan"));
  const Array array = must(Array::zeros(device, {DType::kF32, {4}}));
  shim::fail_call("vkQueueSubmit", 1, VK_ERROR_DEVICE_LOST);
  for (const Status& status :
       {array.copy_from(Bytes(16)), device.ping(), device.allocate_workspace(1).status()})
    EXPECT_TRUE(fails_with(status, StatusCode::kUnavailable, {"vulkan:0", "lost"}));
  EXPECT_TRUE(is_ok(agrees(scaling({3, 17}), must(open_device("vulkan")))));
}

TEST_F(Vulkan, WorkThatAResetHasDroppedIsALossAndNoResult) {
  const Device device = must(open_device("vulkan"));
  const Array array = must(Array::zeros(device, {DType::kF32, {4}}));
  shim::reset("reset");
  EXPECT_TRUE(fails_with(array.copy_from(Bytes(16)), StatusCode::kUnavailable, {"lost"}));
}

TEST_F(Vulkan, TheDriversBudgetHoldsWhenItShrinks) {
  shim::reset("card");
  const Device card = must(open_device("vulkan"));
  shim::reset("card crowded");
  for (const std::size_t mebibytes : {20, 8}) {
    std::vector<Tensor> tensors;
    while (tensors.size() * mebibytes <= 100) {
      Result<Tensor> tensor = card.allocate_workspace(mebibytes << 20);
      if (!tensor.ok()) break;
      tensors.push_back(*std::move(tensor));
    }
    EXPECT_LE(tensors.size() * mebibytes, 100);
  }
}

TEST_F(Vulkan, TransfersOfManyTimesTheRingKeepTheirOrder) {
  const Device device = must(open_device("vulkan"));
  const TensorType type{DType::kQ8_0, {2500, 4096}};
  Random random(1);
  const Bytes bytes = random_tensor(type, 1, random);
  const std::array uses = {Use{Op::kMatMul, 1}};
  const Tensor panels = must(device.allocate({type, Op::kWeight, uses}));
  const Tensor other = must(device.allocate({type, Op::kWeight, uses}));
  Queue queue = must(device.make_queue(QueueStart::kOnWait));
  queue.write(panels, 0, must(HostBuffer::copy_of(bytes)));
  queue.copy(panels, other);
  must(queue.finish());
  EXPECT_TRUE(must(contents(device, other)) == bytes);
}

TEST_F(Vulkan, ALaunchOfVeryManyGroupsTakesSeveralDispatches) {
  shim::reset("minimal");
  EXPECT_TRUE(is_ok(agrees(scaling({70000, 1}), must(open_device("vulkan")))));
  EXPECT_EQ(shim::calls_of("vkCmdDispatch"), 2);
}

TEST_F(Vulkan, ALongRunIsSubmittedInPieces) {
  const Scenario product = scenario_of([](ScenarioBuilder& b) {
    return b.matmul(b.activations(b.tokens(130), Sizes{256}), random_matrix(b, DType::kF32, 4096, 256));
  });
  const auto submissions = [&](const char* device) {
    shim::reset();
    EXPECT_TRUE(is_ok(agrees(product, must(open_device(device)))));
    return shim::calls_of("vkQueueSubmit");
  };
  // There are 192 groups, and each has 1M of work.
  EXPECT_EQ(submissions("vulkan:max_work=33000K") - submissions("vulkan"), 5);
}

TEST_F(Vulkan, ALoopThatTheSoftwareDriverCutsShortIsAnError) {
  const Scenario long_sum = scenario_of([](ScenarioBuilder& b) {
    const auto tokens = b.tokens(1);
    const Value rows = b.activations(tokens, Sizes{70000, 1});
    return b.weighted_sum(rows, b.activations(tokens, Sizes{70000}, Form::kPlain, 1e-3F));
  });
  const Status outcome = agrees(long_sum, must(open_device("vulkan")));
  EXPECT_TRUE(outcome.ok() || fails_with(outcome, StatusCode::kUnsupported, {"cuts long loops short"}))
      << outcome.message();
}

TEST_F(Vulkan, PipelinesAreKeptOnDiskUnlessDamaged) {
  const auto compiles = [&](const char* device = "vulkan") {
    const test::Outcome outcome =
        keel({"check", "-v", "--device", device, "--filter", "scale/F32/3x17/"}, posing_as(""));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return contains(outcome.err, "compiling the Vulkan kernel");
  };
  EXPECT_TRUE(compiles());
  EXPECT_FALSE(compiles());
  EXPECT_TRUE(compiles("vulkan:cache=0"));
  for (const auto& entry : std::filesystem::directory_iterator(folder / "cache/keel/vulkan"))
    std::ofstream(entry.path(), std::ios::app) << 'x';
  EXPECT_TRUE(compiles());
  EXPECT_FALSE(compiles());
}

}  // namespace
}  // namespace keel::test
