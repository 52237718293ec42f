// Where layers go, and how passes flow through several devices.

#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/strings.h"
#include "keel/backends/devices.h"
#include "keel/base/cause.h"
#include "runtime/model_state.h"
#include "runtime/plan_report.h"
#include "support/engine_helpers.h"
#include "support/spy_device.h"

namespace keel::test {
namespace {

using enum StatusCode;
using Texts = std::vector<std::string>;

class Placement : public ::testing::Test {
 protected:
  Placement() {
    for (std::size_t i = 0; i < spies.size(); ++i)
      spies[i].info.name = std::string(1, static_cast<char>('a' + i));
  }

  Model on_spies(std::size_t count, const ModelOptions& options) {
    std::vector<Device> devices;
    while (devices.size() < count) devices.push_back(spies[devices.size()].open());
    return must(open_on(path, devices, options));
  }

  static Texts layers_of(const Model& model, const ContextOptions& options = {.length = 64}) {
    Texts texts;
    for (const auto& use : must(engine::report_plan(model, options)).devices)
      texts.push_back(use.device + ": " + use.layers);
    return texts;
  }
  Texts layers_on(std::string_view devices, const ModelOptions& options) const {
    return layers_of(open_on(path, devices, options));
  }

  const TempDir folder;
  /// A layer has 120 KiB of weights, and 128 bytes of cache per token.
  const std::string path = write_model(folder / "model.gguf", {.layers = 7, .context_length = 1 << 20});
  const std::vector<BatchItem> batch = batch_of(some_tokens(24));
  const CapturedLog log;
  std::array<Spy, 3> spies;
};

TEST_F(Placement, SharesFollowTheDevicesOrder) {
  EXPECT_EQ(layers_on("cpu,reference", {.shares = {3, 1}}), (Texts{"cpu: 0-5", "reference: 6, output"}));
  EXPECT_EQ(layers_on("cpu,cpu,cpu", {.shares = {0, 1}}),
            (Texts{"cpu#1: ", "cpu#2: 0-6, output", "cpu#3: "}));
  EXPECT_EQ(layers_on("reference,cpu", {.split = SplitMode::kNone}), Texts{"reference: 0-6, output"});
  EXPECT_EQ(log.text(), "");
  const std::vector<DeviceSpec> two = {{.driver = "cpu"}, {.driver = "cpu"}};
  const Status too_many = Model::open(path, {.devices = two, .shares = {1, 1, 1}}).status();
  EXPECT_TRUE(fails_with(too_many, kInvalidArgument, {"3 shares for 2"}));
  EXPECT_EQ(too_many.cause(), Cause::kTooManyShares);
  EXPECT_TRUE(fails_with(Model::open(path, {.shares = {-1}}), kInvalidArgument, {"share"}));
  EXPECT_TRUE(
      fails_with(Model::open(path, {.accelerator_layers = -1}), kInvalidArgument, {"accelerator_layers"}));
}

TEST_F(Placement, AcceleratorsTakeTheLastLayers) {
  EXPECT_EQ(layers_on("reference", {.accelerator_layers = 0}), (Texts{"reference: ", "cpu: 0-6, output"}));
  EXPECT_EQ(layers_on("reference", {.accelerator_layers = 1}), (Texts{"reference: output", "cpu: 0-6"}));
  EXPECT_EQ(layers_on("cpu,reference", {.accelerator_layers = 99}),
            (Texts{"cpu: ", "reference: 0-6, output"}));
  EXPECT_EQ(layers_of(on_spies(2, {.shares = {1, 1}, .accelerator_layers = 4})),
            (Texts{"a: 4-5", "b: 6, output", "cpu: 0-3"}));
  EXPECT_EQ(log.text(), "");
  EXPECT_EQ(layers_on("cpu", {.accelerator_layers = 3}), Texts{"cpu: 0-6, output"});
  EXPECT_NE(log.text().find("only the CPU is in use"), std::string::npos);
}

TEST_F(Placement, TheProbeDecidesWhoIsFilledFirstAndLeavesNothingBehind) {
  spies[0].info.description = "Declines the probe, and so has no speed";
  spies[0].declines = [](const Graph&, const Node& node) { return node.op == Op::kMatMul; };
  const std::vector<Device> devices = {spies[0].open(), spies[1].open()};
  const Model model = must(open_on(path, devices));
  EXPECT_EQ(layers_of(model), (Texts{"a: ", "b: 0-6, output"}));
  EXPECT_EQ(devices[1].memory_used(), 0);
  EXPECT_GT(spies[1].runs.exchange(0), 0);

  layers_of(model);
  layers_of(on_spies(2, {.shares = {1, 1}}));
  layers_of(must(open_on(path, {devices[1]})));
  layers_of(must(open_on(path, {devices[1], spies[2].open()})));
  EXPECT_EQ(spies[1].runs, 0) << "there was nothing to choose";
}

TEST_F(Placement, ALongerContextLeavesRoomForFewerLayersUntilTheyAreLoaded) {
  const Model model = open_on(path, "cpu:memory=1M,cpu", {.threads = 1});
  const ContextOptions brief = {.length = 8};
  const ContextOptions lengthy = {.length = 2048, .pass_tokens = 8};
  const Texts first = layers_of(model, brief);
  ASSERT_TRUE(first[0].ends_with("-6, output") && first[1].starts_with("cpu#2: 0-")) << first[0];
  EXPECT_GT(layers_of(model, lengthy)[0], first[0]) << "its first layer is a later one";
  must(Context::create(model, brief));
  EXPECT_NE(log.text().find("cpu#2 has 0-"), std::string::npos) << log.text();
  EXPECT_EQ(layers_of(model, brief), first);
  {
    const Context alive = must(Context::create(model, brief));
    EXPECT_TRUE(fails_with(Context::create(model, lengthy), kOutOfMemory, {"cpu#1", "already loaded"}));
  }
  EXPECT_TRUE(is_ok(Context::create(model, lengthy).status()));
}

TEST_F(Placement, WeightsNeverSpillOntoAnUnlistedDevice) {
  EXPECT_TRUE(fails_with(Context::create(open_on(path, "hostile:decline=0:memory=512K")), kOutOfMemory,
                         {"hostile: out of memory", "missing", "No context size"}));
}

TEST_F(Placement, TheAdvisedLengthFits) {
  spies[0].info.memory_pool = spies[1].info.memory_pool = "shared";
  spies[0].info.memory_available = spies[1].info.memory_available = 4 << 20;
  const ContextOptions too_long = {.length = 6000, .pass_tokens = 8};
  EXPECT_TRUE(fails_with(Context::create(on_spies(2, {.shares = {1, 1}}), too_long), kOutOfMemory,
                         {"a and b, which share their memory", "4.0 MiB is free"}));
  for (const Model& model : {on_spies(2, {}), open_on(path, "cpu:memory=2M,cpu:memory=3M"),
                             open_on(path, "hostile:decline=0:memory=3M,cpu", {.shares = {1, 1}}),
                             open_on(path, "hostile:decline=0:memory=2M", {.accelerator_layers = 3})}) {
    const Status refusal = Context::create(model, too_long).status();
    ASSERT_TRUE(fails_with(refusal, kOutOfMemory, {"out of memory", "is missing", "would fit"}));
    const std::int32_t length = static_cast<std::int32_t>(refusal.suggestion());
    EXPECT_TRUE(fails_with(Context::create(model, {.length = length + length / 8 + 256, .pass_tokens = 8}),
                           kOutOfMemory));
    EXPECT_TRUE(is_ok(must(Context::create(model, {.length = length, .pass_tokens = 8})).decode(batch)));
  }
}

TEST_F(Placement, ThePlanSaysWhatIsThenUsed) {
  spies[0].declines = all_but_matmul;
  std::vector<Model> models = {on_spies(1, {}), open_on(path, "cpu,cpu", {.shares = {1, 1}})};
  for (int seed = 1; seed <= 8; ++seed) {
    models.push_back(
        open_on(path, "hostile:decline=25:seed=" + std::to_string(seed) + ",reference", {.shares = {2, 1}}));
  }
  for (const Model& model : models) {
    const std::vector<Device>& devices = engine::ModelState::of(model).placement.list().devices;
    const engine::PlanReport report = must(engine::report_plan(model, {.length = 300}));
    for (const Device& device : devices) EXPECT_EQ(device.memory_used(), 0);
    const Context context = must(Context::create(model, {.length = 300}));
    for (std::size_t i = 0; i < devices.size(); ++i) {
      EXPECT_EQ(devices[i].memory_used(), i < report.devices.size() ? report.devices[i].bytes.total() : 0);
    }
  }
}

TEST_F(Placement, AMatmulOnlyDeviceLeavesTheRestToACpu) {
  spies[0].declines = all_but_matmul;
  const Model model = on_spies(1, {});
  const engine::PlanReport report = must(engine::report_plan(model, {.length = 64}));
  ASSERT_EQ(report.devices.size(), 2);
  EXPECT_EQ(report.devices[0].bytes.state, 0);
  EXPECT_EQ(report.devices[1].bytes.weights, (300 * 64 + 15 * 64 + 8) * sizeof(float));
  EXPECT_EQ(report.fallbacks.at(0).op, Op::kGatherRows);
  EXPECT_LE(normalized_error(prompt_then_steps(model), prompt_then_steps(open_on(path, "reference"))), 1e-7);
}

TEST_F(Placement, OnlyLiveActivationsMove) {
  constexpr std::size_t kPageTableBytes = sizeof(std::int32_t);
  const Model model = on_spies(2, {.shares = {1, 1}});
  const engine::PlanReport report = must(engine::report_plan(model, {.length = 64}));
  ASSERT_EQ(report.traffic.size(), 1);
  EXPECT_EQ(report.traffic[0].bytes, 64 * sizeof(float));
  Context context = must(Context::create(model, {.length = 64}));
  for (const std::size_t tokens : {1, 5}) {
    spies[0].bytes_read = spies[1].bytes_written = 0;
    must(context.decode(std::span(batch).first(tokens)));
    EXPECT_EQ(spies[0].bytes_read, tokens * report.traffic[0].bytes);
    EXPECT_EQ(spies[1].bytes_written,
              tokens * (report.traffic[0].bytes + 5 * sizeof(std::int32_t)) + kPageTableBytes);
  }
}

TEST_F(Placement, ASingleTokenRunsOnTheCallersThread) {
  for (Spy& spy : spies) {
    spy.on_run = [caller = std::this_thread::get_id()] {
      return std::this_thread::get_id() == caller ? Status() : Status(kInternal, "on another thread");
    };
  }
  EXPECT_TRUE(is_ok(must(Context::create(on_spies(1, {}), {.length = 64, .pass_tokens = 8})).decode(batch)));
  EXPECT_EQ(spies[0].runs, 3);
  Context context = must(Context::create(on_spies(3, {.shares = {1, 1, 1}}), {.length = 64}));
  EXPECT_TRUE(is_ok(context.decode(std::span(batch).first(1))));
}

TEST_F(Placement, ThreeDevicesWorkOnThreePassesAtOnce) {
  std::mutex mutex;
  std::condition_variable changed;
  int arrived = 0;
  for (int i = 0; i < 3; ++i) {
    // Pass 3 on the first device, 2 on the second and 1 on the third all wait for each other.
    spies[i].on_run = [&, i] {
      if (spies[i].runs != 3 - i) return Status();
      std::unique_lock lock(mutex);
      ++arrived;
      changed.notify_all();
      const bool met = changed.wait_for(lock, std::chrono::minutes(2), [&] { return arrived == 3; });
      return met ? Status() : Status(kInternal, "the passes do not overlap");
    };
  }
  const ContextOptions options = {.length = 24, .pass_tokens = 4};
  Context context = must(Context::create(on_spies(3, {.shares = {1, 1, 1}}), options));
  EXPECT_TRUE(same_bits(logits_of(context, batch), logits_of(open_on(path), some_tokens(24), options)));
  EXPECT_EQ(arrived, 3);
}

TEST_F(Placement, AnInterruptedPromptLeavesTheContextAsItWas) {
  const ContextOptions options = {.length = 40, .pass_tokens = 4};
  const std::vector<float> expected = logits_of(open_on(path), some_tokens(24), options);
  const std::vector<BatchItem> others = batch_of(some_tokens(30, 256, 9));
  Context context = must(Context::create(on_spies(3, {.shares = {1, 1, 1}}), options));
  const auto expect_no_trace = [&](StatusCode code, std::string_view cause,
                                   const LogitsCallback& on_logits = {},
                                   const ProgressCallback& progress = {}) {
    EXPECT_TRUE(fails_with(context.decode(others, on_logits, progress), code, {cause}));
    EXPECT_EQ(context.size(0), 10);
    EXPECT_TRUE(
        same_bits(logits_of(context, std::span(batch).subspan(10)), std::span(expected).subspan(10 * 300)));
    must(context.truncate(0, 10));
  };
  must(context.decode(std::span(batch).first(10)));
  for (Spy& spy : spies) {
    for (const int pass : {1, 4, 8}) {
      spy.on_run = [&spy, doomed = spy.runs + pass] {
        return spy.runs == doomed ? Status(kIoError, "lost") : Status();
      };
      expect_no_trace(kIoError, spy.info.name + ": lost");
    }
  }
  expect_no_trace(kCancelled, "cancelled", {}, [](const Progress& now) { return now.done < 8; });
  expect_no_trace(kOutOfMemory, "memory",
                  [](std::size_t, std::span<const float>) -> Status { throw std::bad_alloc(); });
}

TEST_F(Placement, AnyCommandOfAnAsynchronousDeviceMayFail) {
  const ContextOptions options = {.length = 24, .pass_tokens = 6};
  const std::vector<float> expected = logits_of(open_on(path), some_tokens(24), options);
  // Each of the four passes has at least four writes, a run and a read.
  for (int command = 1; command <= 24; ++command) {
    const std::string hostile =
        "hostile:decline=0:seed=" + std::to_string(command) + ":fail_command=" + std::to_string(command);
    Context context =
        must(Context::create(open_on(path, command % 2 == 0 ? hostile + ",cpu" : "cpu," + hostile,
                                     {.threads = 1, .shares = {1, 1}}),
                             options));
    EXPECT_NE(context.decode(batch).message().find("hostile"), std::string::npos) << command;
    EXPECT_EQ(context.size(0), 0);
    EXPECT_TRUE(same_bits(logits_of(context, batch), expected)) << command;
  }
}

TEST_F(Placement, DeterminismIsRefusedByName) {
  spies[1].info.properties = {{"deterministic", "no"}};
  EXPECT_TRUE(is_ok(open_on(path, {spies[0].open()}, {.deterministic = true})));
  const Status refused = open_on(path, {spies[0].open(), spies[1].open()}, {.deterministic = true}).status();
  EXPECT_TRUE(fails_with(refused, kUnsupported, {"b: deterministic"}));
  EXPECT_EQ(refused.cause(), Cause::kNotDeterministic);
}

}  // namespace
}  // namespace keel::test
