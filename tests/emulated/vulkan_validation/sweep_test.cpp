// Fails the driver's calls, and Keel's own requests for the host's memory, in turn.

#include "support/out_of_memory/sweep.h"

#include <set>

#include "integration/vulkan/fixture.h"

namespace keel::test {
namespace {

class VulkanSweep : public Sweep {
 protected:
  VulkanSweep() {
    setenv("VK_ICD_FILENAMES", KEEL_SHIM_MANIFEST, 1);
    shim::reset("card");
    options.threads = 1;
    options.recover = false;
  }

  /// For each `stride`-th number: `start(number)`, a journey, and then `stop()`, which says whether anything
  /// failed. A journey that fails must say that memory ran out. Taken again, it must give the usual logits,
  /// and then nothing may be left.
  std::int64_t fail_each(std::int64_t stride, const auto& start, const auto& stop) {
    const Journey::Outcome expected = undisturbed(gguf, options);
    std::int64_t reported = 0;
    for (std::int64_t number = 1;; number += stride) {
      SCOPED_TRACE(number);
      bool has_failed = false;
      {
        Journey journey(gguf, options);
        start(number);
        const Status status = journey.advance();
        has_failed = stop(number);
        EXPECT_TRUE(status.ok() || fails_with(status, StatusCode::kOutOfMemory, {"memory"}))
            << status.message();
        reported += status.ok() ? 0 : 1;
        EXPECT_TRUE(is_ok(journey.advance()));
        EXPECT_TRUE(journey.outcome() == expected);
      }
      EXPECT_EQ(shim::objects_alive(), 0);
      if (!has_failed || HasFailure()) return reported;
    }
  }

  ModelOptions options = on("vulkan:cache=0");
};

TEST_F(VulkanSweep, EachCallOfTheDriver) {
  std::set<std::string> failed;
  const auto stop = [&](std::int64_t /*number*/) {
    return !failed.insert(shim::stop_failing()).first->empty();
  };
  const auto fail = [](const char* name, bool lasts) {
    return [=](std::int64_t number) { shim::fail_call(name, number, VK_ERROR_OUT_OF_DEVICE_MEMORY, lasts); };
  };
  EXPECT_GT(fail_each(5, fail("vk", false), stop), 50);
  // The allocator tries other ways before it gives up.
  for (const char* name : {"vkAllocateMemory", "vkMapMemory"})
    EXPECT_GT(fail_each(1, fail(name, true), stop), 0) << name;
  for (const char* name : {"vkCreateDevice", "Layout", "vkCreateDescriptorPool", "vkAllocateDescriptorSets",
                           "vkCreateCommandPool"})
    EXPECT_GT(fail_each(1, fail(name, false), stop), 0) << name;
  EXPECT_GE(failed.size(), 19);
}

// Lavapipe's compiler ends the process if it is refused memory, so only Keel's requests are.
TEST_F(VulkanSweep, TheHostsMemory) {
  spare_libraries();
  EXPECT_GT(fail_each(
                37, [](std::int64_t number) { refuse_request(number, Shortage::kFromThenOn); },
                [](std::int64_t number) { return stop_refusing() >= number; }),
            40);
}

}  // namespace
}  // namespace keel::test
