// Refuses each request for memory in turn, from opening a model to printing its text.

#include "support/out_of_memory/sweep.h"

namespace keel::test {
namespace {

class HostSweep : public Sweep, public ::testing::WithParamInterface<Shortage> {};

TEST_P(HostSweep, GgufOnOneDevice) {
  // Keel chooses the device, unless that would starve a vendor's library too.
  const bool only_cpu = must(list_automatic_devices()).size() == 1;
  sweep(gguf, only_cpu ? ModelOptions{.threads = 1} : on("cpu:threads=1"),
        {.shortage = GetParam(), .resume_every = 1});
}

TEST_P(HostSweep, OpeningAHuggingFaceFolder) {
  ModelSpec floats = spec;
  floats.type = DType::kBF16;
  sweep(write_hf_model(folder / "folder", floats, 2), on("cpu:threads=2"),
        {.shortage = GetParam(), .end = Journey::kCreateContext});
}

TEST_P(HostSweep, MixedDevices) {
  sweep(gguf, on("hostile:seed=3:decline=30:delay=0,reference"), {.shortage = GetParam()});
}

INSTANTIATE_TEST_SUITE_P(, HostSweep, ::testing::Values(Shortage::kOnce, Shortage::kFromThenOn),
                         [](const auto& test) {
                           return test.param == Shortage::kOnce ? "Once" : "FromThenOn";
                         });

TEST_F(Sweep, ATensorSplit) {
  ModelOptions options = on("reference,reference");
  options.split = SplitMode::kTensor;
  sweep(gguf, options, {.shortage = Shortage::kFromThenOn});
}

TEST_F(Sweep, EachAllocationOnADevice) {
  for (const auto& [front, back] : {std::pair<std::string, std::string>{"hostile:seed=1:decline=0", ""},
                                    {"hostile:seed=2:decline=30", ",cpu:threads=1"},
                                    {"hostile:seed=3:decline=30,hostile:seed=4:decline=30", ""}}) {
    const Journey::Outcome expected = undisturbed(gguf, on(front + back));
    int number = 1;
    for (bool refused = true; refused; ++number) {
      const std::string devices = front + ":fail_allocation=" + std::to_string(number) + back;
      const ModelOptions options = on(devices);
      const Held before = held();
      {
        Journey journey(gguf, options);
        const Status status = journey.advance();
        refused = !status.ok();
        if (refused) {
          ASSERT_TRUE(fails_with(status, StatusCode::kOutOfMemory, {"hostile", "out of memory"})) << devices;
        }
        ASSERT_TRUE(is_ok(journey.advance())) << devices;
        ASSERT_TRUE(journey.outcome() == expected) << devices;
      }
      ASSERT_TRUE(holds_as_before(before)) << devices;
    }
    EXPECT_GT(number, 5) << front;
  }
}

TEST_F(Sweep, NoticesEachKindOfLeak) {
  const Held before = held();
  const auto leaks = [&](const auto& /*kept*/) { return std::string(holds_as_before(before).message()); };
  EXPECT_NE(leaks(std::make_unique<int>()).find("leaked 1 blocks, 0 pages, 0 threads"), std::string::npos);
  EXPECT_NE(leaks(must(open_device("cpu:threads=3"))).find(" 2 threads"), std::string::npos);
  EXPECT_NE(leaks(must(Model::open(gguf, on("reference")))).find(" 1 descriptors"), std::string::npos);
  EXPECT_NE(leaks(must(must(open_device("reference")).allocate_workspace(64))).find(" 64 bytes"),
            std::string::npos);
}

}  // namespace
}  // namespace keel::test
