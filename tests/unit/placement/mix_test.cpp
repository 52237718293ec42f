// Whole models on mixes of devices, against the reference backend.

#include <algorithm>

#include "base/strings.h"
#include "keel/backends/devices.h"
#include "support/engine_helpers.h"
#include "support/sanitizers.h"

namespace keel::test {
namespace {

constexpr double kTolerance = 1e-7;
constexpr std::array kArchitectures = {"llama", "granite", "gpt2"};

/// Three layers and the output make a stage for each of up to four devices.
class Mix : public ::testing::TestWithParam<const char*> {
 protected:
  void expect_agreement(const std::string& devices) const {
    const std::vector<float> shares(split(devices, ',').size(), 1);
    const std::vector<float> actual =
        prompt_then_steps(open_on(path, devices, {.threads = 1, .shares = shares}), 6);
    ASSERT_EQ(actual.size(), expected.size());
    EXPECT_LE(normalized_error(actual, expected), kTolerance) << devices;
  }

  /// Alone, before and after each other kind, and among several.
  void expect_agreement_in_company(const std::string& device) const {
    expect_agreement(device);
    for (const std::string& other : {std::string("cpu"), std::string("hostile:seed=5"), device}) {
      expect_agreement(device + "," + other);
      if (other != device) expect_agreement(other + "," + device);
    }
    expect_agreement("hostile:decline=50," + device + ",cpu");
  }

  /// The architectures divide 200 seeds among them.
  static std::vector<int> seeds() {
    const auto first =
        std::ranges::find(kArchitectures, std::string_view(GetParam())) - kArchitectures.begin();
    std::vector<int> own;
    for (auto seed = static_cast<int>(first) + 1; seed <= 200; seed += kArchitectures.size())
      own.push_back(seed);
    return own;
  }

  const TempDir folder;
  const std::string path = write_model(folder / "model.gguf", {.architecture = GetParam(),
                                                               .layers = 3,
                                                               .hidden_size = 32,
                                                               .ffn_size = 32,
                                                               .heads = 2,
                                                               .kv_heads = 1,
                                                               .vocab_size = 258,
                                                               .context_length = 32,
                                                               .tied = GetParam() != std::string("granite")});
  const std::vector<float> expected = prompt_then_steps(open_on(path, "reference"));
};

TEST_P(Mix, HostileWithEverySeed) {
  for (const int seed : seeds()) {
    const auto hostile = [&](int offset) {
      return "hostile:delay=10:decline=" + std::to_string(seed % 3 * 15) +
             ":seed=" + std::to_string(seed + offset);
    };
    const std::array<std::string, 5> mixes = {hostile(0), "cpu," + hostile(0), hostile(0) + ",cpu",
                                              hostile(0) + "," + hostile(1000),
                                              hostile(0) + ",cpu," + hostile(1000) + ",cpu"};
    for (const std::string& mix : mixes) expect_agreement(mix);
  }
}

TEST_P(Mix, Cpu) { expect_agreement_in_company("cpu"); }

TEST_P(Mix, OpenCl) {
  if (kThreadSanitized) GTEST_SKIP() << "ThreadSanitizer cannot see the ordering inside an OpenCL driver";
  if (const Result<Device> device = open_device("opencl"); !device.ok())
    GTEST_SKIP() << device.status().message();
  expect_agreement_in_company("opencl");
  for (const int seed : seeds()) {
    const std::string hostile = "hostile:delay=10:seed=" + std::to_string(seed);
    expect_agreement(seed % 2 == 0 ? "opencl," + hostile : hostile + ",opencl,cpu");
  }
  // Too little for the embedding and for some of the workspace.
  expect_agreement("opencl:max_alloc=8192");
}

INSTANTIATE_TEST_SUITE_P(EveryArchitecture, Mix, ::testing::ValuesIn(kArchitectures),
                         [](const auto& test) { return std::string(test.param); });

}  // namespace
}  // namespace keel::test
