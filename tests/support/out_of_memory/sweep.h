#pragma once

#include <sys/prctl.h>

#include <algorithm>
#include <iostream>

#include "allocator.h"
#include "base/strings.h"
#include "journey.h"
#include "keel/backends/devices.h"
#include "support/model_generator.h"
#include "support/sanitizers.h"
#include "support/status_checks.h"
#include "support/temp_dir.h"

namespace keel::test {

inline constexpr std::int64_t kStride = kSanitized ? 11 : 1;

/// Where a refusal may go unreported, by a part of a function's mangled name.
struct Excuse {
  std::string_view function;
  std::string_view reason;
};
inline constexpr std::array<Excuse, 6> kExcuses = {{
    {"pcre2_jit_compile", "PCRE2 interprets the pattern instead"},
    {"keel14allocate_pages", "a buffer gets a mapping of its own instead of a shared slab"},
    {"keel14system_failure", "the status for an optional file that is absent, such as a cgroup's limit"},
    {"keel12file_failure", "the same, where the compiler has inlined that function"},
    {"keel6StatusC", "the message of a status that is never reported"},
    {"keel10make_error", "the message of a status that is never reported"},
}};

inline ModelOptions on(std::string_view devices) {
  ModelOptions options;
  for (const std::string_view spec : split(devices, ','))
    options.devices.push_back(must(DeviceSpec::parse(spec)));
  options.shares.assign(options.devices.size(), 1);
  return options;
}

class Sweep : public ::testing::Test {
 protected:
  struct Held {
    Usage host;
    std::uint64_t device_bytes_free = 0;

    bool operator==(const Held&) const = default;
  };

  Sweep() {
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);  // Zeroing huge pages in every attempt is slow.
    refuse_request(0, Shortage::kOnce);     // The first use keeps memory.
    stop_refusing();
  }

  Held held() const { return {usage(), witness_.memory_free()}; }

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

  Journey::Outcome undisturbed(const std::string& path, const ModelOptions& options) const {
    Journey journey(path, options, pass_tokens);
    must(journey.advance());
    return journey.outcome();
  }

  struct Course {
    Shortage shortage;
    Journey::Step end = Journey::kEnd;  ///< Requests are refused in the steps before this.
    /// Going on to the logits takes most of the time. It is always done once there is a context.
    std::int64_t resume_every = 16;
    std::int64_t stride = 1;
  };

  /// The step that fails must say that memory ran out. Taken again, it and the rest must give the usual
  /// logits, and then nothing may be left.
  void sweep(const std::string& path, const ModelOptions& options, const Course& course) {
    const Journey::Outcome expected = undisturbed(path, options);
    std::array<std::int64_t, kExcuses.size()> absorbed{};
    std::int64_t number = 1;
    for (bool refused = true; refused; number += kStride * course.stride) {
      const Held before = held();
      {
        Journey journey(path, options, pass_tokens);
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
    std::cout << number - 1 - kStride * course.stride << " requests\n";
    for (std::size_t i = 0; i < absorbed.size(); ++i) {
      if (absorbed.at(i) > 0) std::cout << absorbed.at(i) << " absorbed: " << kExcuses.at(i).reason << "\n";
    }
  }

  const ModelSpec spec{.type = DType::kQ8_0,
                       .layers = 1,
                       .hidden_size = 32,
                       .ffn_size = 32,
                       .heads = 2,
                       .kv_heads = 1,
                       .vocab_size = Journey::kVocabulary};
  std::int32_t pass_tokens = Journey::kPassTokens;
  const TempDir folder;
  const std::string gguf = write_model(folder / "model.gguf", spec);

 private:
  /// While it holds a tensor the size of the host's pool is fixed, so it sees every device's bytes there.
  Device witness_ = must(open_device("reference"));
  Tensor pin_ = must(witness_.allocate_workspace(1));
};

}  // namespace keel::test
