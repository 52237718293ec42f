// Refuses each request for memory in turn, from opening a model to printing its text.

#include <sys/prctl.h>

#include <algorithm>
#include <iostream>

#include "allocator.h"
#include "base/strings.h"
#include "journey.h"
#include "keel/backends/devices.h"
#include "support/model_generator.h"
#include "support/status_checks.h"
#include "support/temp_dir.h"

namespace keel::test {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr std::int64_t kStride = 11;
#else
constexpr std::int64_t kStride = 1;
#endif

/// Where a refusal may go unreported, by a part of a function's mangled name.
struct Excuse {
  std::string_view function;
  std::string_view reason;
};
constexpr std::array<Excuse, 6> kExcuses = {{
    {"pcre2_jit_compile", "PCRE2 interprets the pattern instead"},
    {"keel14allocate_pages", "a buffer gets a mapping of its own instead of a shared slab"},
    {"keel14system_failure", "the status for an optional file that is absent, such as a cgroup's limit"},
    {"keel12file_failure", "the same, where the compiler has inlined that function"},
    {"keel6StatusC", "the message of a status that is never reported"},
    {"keel10make_error", "the message of a status that is never reported"},
}};

ModelOptions on(std::string_view devices) {
  ModelOptions options;
  for (const std::string_view spec : split(devices, ','))
    options.devices.push_back(must(DeviceSpec::parse(spec)));
  options.shares.assign(options.devices.size(), 1);
  return options;
}

class Sweep : public ::testing::Test {
 protected:
  struct Held {
    Holdings host;
    std::uint64_t device_bytes_free = 0;

    bool operator==(const Held&) const = default;
  };

  Sweep() {
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);  // Zeroing huge pages in every attempt is slow.
    refuse_request(0, Shortage::kOnce);     // The first use keeps memory.
    stop_refusing();
  }

  Held held() const { return {holdings(), witness_.memory_free()}; }

  ::testing::AssertionResult holds_as_before(const Held& before) const {
    const Held now = held();
    if (now == before) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure()
           << "leaked " << now.host.blocks - before.host.blocks << " blocks, "
           << now.host.mapped_pages - before.host.mapped_pages << " pages, "
           << now.host.threads - before.host.threads << " threads, "
           << now.host.descriptors - before.host.descriptors << " descriptors and "
           << before.device_bytes_free - now.device_bytes_free << " bytes of storage";
  }

  static Journey::Outcome undisturbed(const std::string& path, const ModelOptions& options) {
    Journey journey(path, options);
    must(journey.advance());
    return journey.outcome();
  }

  struct Course {
    Shortage shortage;
    Journey::Step end = Journey::kEnd;  ///< Requests are refused in the steps before this.
    /// Going on to the logits takes most of the time. It is always done once there is a context.
    std::int64_t resume_every = 16;
  };

  /// The step that fails must say that memory ran out. Taken again, it and the rest must give the usual
  /// logits, and then nothing may be left.
  void sweep(const std::string& path, const ModelOptions& options, const Course& course) {
    const Journey::Outcome expected = undisturbed(path, options);
    std::array<std::int64_t, kExcuses.size()> absorbed{};
    std::int64_t number = 1;
    for (bool refused = true; refused; number += kStride) {
      const Held before = held();
      {
        Journey journey(path, options);
        refuse_request(number, course.shortage);
        const Status status = journey.advance(course.end);
        refused = stop_refusing() >= number;
        if (refused && status.ok()) {
          const std::string stack = refused_stack();
          const auto* excuse = std::find_if(kExcuses.begin(), kExcuses.end(), [&](const Excuse& known) {
            return stack.find(known.function) != std::string::npos;
          });
          ASSERT_NE(excuse, kExcuses.end()) << "request " << number << " went unreported:\n" << stack;
          ++absorbed.at(excuse - kExcuses.begin());
        } else if (refused) {
          ASSERT_TRUE(fails_with(status, StatusCode::kOutOfMemory, {"memory"})) << number << "\n"
                                                                                << refused_stack();
        }
        if (status.ok() || journey.step() > Journey::kCreateContext || number % course.resume_every == 0) {
          ASSERT_TRUE(is_ok(journey.advance())) << "after request " << number << "\n" << refused_stack();
          ASSERT_TRUE(journey.outcome() == expected) << "after request " << number << "\n" << refused_stack();
        }
      }
      ASSERT_TRUE(holds_as_before(before)) << "after request " << number << "\n" << refused_stack();
    }
    EXPECT_GT(number, 1000);
    std::cout << number - 1 - kStride << " requests\n";
    for (std::size_t i = 0; i < absorbed.size(); ++i) {
      if (absorbed.at(i) > 0) std::cout << absorbed.at(i) << " absorbed: " << kExcuses.at(i).reason << "\n";
    }
  }

  const ModelSpec spec{.type = DType::kQ8_0,
                       .layers = 1,
                       .width = 32,
                       .ffn_width = 32,
                       .heads = 2,
                       .kv_heads = 1,
                       .vocab_size = Journey::kVocabulary};
  const TempDir folder;
  const std::string gguf = write_model(folder / "model.gguf", spec);

 private:
  /// While it holds a tensor the size of the host's pool is fixed, so it sees every device's bytes there.
  Device witness_ = must(open_device("reference"));
  Tensor pin_ = must(witness_.allocate_workspace(1));
};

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
