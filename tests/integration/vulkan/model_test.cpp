// Whole models, alone and beside other devices.

#include "fixture.h"
#include "support/cli_fixture.h"
#include "support/worker_process.h"

namespace keel::test {
namespace {

class VulkanModel : public OnShim {
 protected:
  void expect_agreement(std::string_view devices, const ModelOptions& options = {},
                        double allowed = 1e-7) const {
    EXPECT_LE(normalized_error(prompt_then_steps(open_on(path, devices, options)),
                               prompt_then_steps(open_on(path, "reference"))),
              allowed)
        << devices;
  }

  const std::string path = write_model(folder / "model.gguf", {.context_length = 1024});
};

TEST_F(VulkanModel, RunsInEachSplitModeWithTheCpu) {
  expect_agreement("vulkan");
  expect_agreement("vulkan,cpu", {.shares = {1, 1}});
  expect_agreement("vulkan,cpu", {.split = SplitMode::kTensor, .shares = {1, 1}});
  expect_agreement("vulkan,vulkan", {.split = SplitMode::kTensor});
}

TEST_F(VulkanModel, RunsBehindAWorker) {
  if (!has_workers()) GTEST_SKIP() << "built without gRPC";
  const WorkerProcess worker("--device vulkan:0", {}, posing_as(""));
  const auto logits = [&](const std::string& flags) {
    output_of(words("logits --tokens 5,6,7 " + flags, {"-m", path, "--out", folder / "logits.npy"}));
    return values_in(folder / "logits.npy");
  };
  EXPECT_LE(normalized_error(logits("--rpc " + worker.address()), logits("--device reference")), 1e-7);
}

TEST_F(VulkanModel, QuantizedWeightsTakeIntegerDotProducts) {
  write_model(path, {.type = DType::kQ4_K, .hidden_size = 256, .ffn_size = 256});
  expect_agreement("vulkan:integer_dot=1", {}, 1e-3);
}

TEST_F(VulkanModel, DecodingRecordsItsCommandsOnce) {
  const Model model = open_on(path, "vulkan");
  Context context = must(Context::create(model, {.length = 1024}));
  const BatchItem next{1, 0, true};
  must(context.decode({&next, 1}));
  must(context.decode(std::vector<BatchItem>(508, {1, 0, false})));
  must(context.decode({&next, 1}));
  shim::reset();
  for (int token = 0; token < 5; ++token)
    must(context.decode({&next, 1}));  // The sequence takes a third page.
  EXPECT_GT(shim::calls_of("vkQueueSubmit"), 0);
  for (const char* function : {"vkCmdDispatch", "vkCreateBuffer", "vkAllocateCommandBuffers"})
    EXPECT_EQ(shim::calls_of(function), 0) << function;
}

TEST_F(VulkanModel, CarriesOnAfterTheDeviceIsLost) {
  const std::vector<BatchItem> batch = batch_of(some_tokens(4));
  const std::vector<float> wanted = logits_of(open_on(path, "reference"), some_tokens(4));
  const CapturedLog log;
  const Model model = open_on(path, "vulkan");
  Context context = must(Context::create(model, {.length = 4}));
  logits_of(context, std::span(batch).first(3));
  shim::fail_call("vkQueueSubmit", 2, VK_ERROR_DEVICE_LOST);
  EXPECT_LE(normalized_error(logits_of(context, std::span(batch).last(1)), std::span(wanted).last(300)),
            1e-7);
  EXPECT_EQ(shim::calls_of("vkCreateDevice"), 2) << log.text();
}

}  // namespace
}  // namespace keel::test
