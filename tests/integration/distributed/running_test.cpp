// Models and the conformance suite, on real workers.

#include <sys/mman.h>

#include <list>

#include "keel/backends/devices.h"
#include "keel/backends/remote.h"
#include "support/sanitizers.h"
#include "support/worker_process.h"

namespace keel::test {
namespace {

class Workers : public CliTest {};

TEST_F(Workers, GiveTheLocalLogitsOnOneThreeAndEight) {
  write_model(model, {.type = DType::kQ4_0, .layers = 8});
  const std::string prompt = "-ub 7 -p a_prompt_that_takes_several_passes ";
  const std::vector<float> expected = logits(prompt + "--device cpu");
  std::list<WorkerProcess> workers;
  std::vector<std::string> addresses;
  for (const std::size_t count : {1, 3, 8}) {
    while (workers.size() < count) addresses.push_back(workers.emplace_back().address());
    const std::string shares = join(std::vector<std::string>(count, "1"), ",");
    EXPECT_EQ(logits(prompt + "-ts", {shares, "--rpc", join(addresses, ",")}), expected) << count;
  }
  for (const WorkerProcess& worker : workers) {
    EXPECT_TRUE(worker.logs(" left: "));
    EXPECT_FALSE(contains(worker.errors_so_far(), "held up to 0 B"));
  }
}

TEST_F(Workers, ShareAModelWithLocalDevices) {
  const WorkerProcess worker("--device cpu,cpu -t 1");
  const std::vector<float> expected = logits("-p mixed --device cpu");
  for (const std::string devices : {"rpc:1,cpu", "cpu,RPC0", "all"})
    EXPECT_EQ(logits("-p mixed --rpc", {worker.address(), "--device", devices}), expected) << devices;
  EXPECT_TRUE(exits_with(keel(on_model("run -p x --device rpc:2 --rpc", {worker.address()})), 1, {"rpc:2"}));
  const std::string listing = output_of(words("devices --rpc", {worker.address()}));
  EXPECT_TRUE(contains(listing, "rpc:1") && contains(listing, worker.address())) << listing;
}

TEST_F(Workers, VerifyDraftsByDefaultAndKeepTheText) {
  ModelSpec hybrid = spec_of_kind("hybrid");
  hybrid.has_prediction_head = hybrid.favours_letters = true;
  write_model(model, hybrid);
  const WorkerProcess worker;
  const std::string run = "run -p ABAB -n 60 -c 256 --seed 3 --ignore-eos ";
  const std::string plain = output_of(on_model(run + "--device cpu --spec-type none"));
  for (const std::string flags : {"", "--spec-type draft-mtp ", "-ts 1,1 --device cpu,rpc:0 "}) {
    const Outcome outcome = keel(on_model(run + flags + "--no-spec-adaptive --rpc", {worker.address()}));
    EXPECT_TRUE(exits_with(outcome, 0, {"drafted: "}));
    EXPECT_FALSE(contains(outcome.err, " 0 accepted")) << outcome.err;
    EXPECT_EQ(outcome.out, plain) << flags;
  }
}

TEST_F(Workers, JoinATensorSplitWithLocalDevices) {
  write_model(model, {.type = DType::kQ4_0, .hidden_size = 192, .ffn_size = 320, .heads = 6, .kv_heads = 3});
  const WorkerProcess first;
  const WorkerProcess second;
  const std::string split = "-sm tensor -ts 2,1,1 -t 1 -ub 7 -p a_prompt_of_several_passes --device ";
  EXPECT_EQ(logits(split + "rpc:0,cpu,rpc:1 --rpc", {first.address() + "," + second.address()}),
            logits(split + "cpu,cpu,cpu"));
}

TEST_F(Workers, PoolTheirMemoryForAModelThatFitsOnNone) {
  write_model(model, {.layers = 6, .hidden_size = 256, .ffn_size = 512});
  const WorkerProcess small("--device cpu:memory=7M -t 1");
  const WorkerProcess limited("--device cpu --quota 12M -t 1");
  const std::string prompt = "-c 32 -ub 8 -p pooled ";
  for (const WorkerProcess* alone : {&small, &limited})
    EXPECT_TRUE(
        exits_with(keel(on_model("run " + prompt + "--rpc", {alone->address()})), 1, {"out of memory"}));
  EXPECT_EQ(logits(prompt + "--rpc", {small.address() + "," + limited.address()}), logits(prompt + "-t 1"));
}

TEST_F(Workers, TakeATensorAboveTwoGibibytes) {
  if (kSanitized) GTEST_SKIP() << "too slow with sanitizers";
  const WorkerProcess worker;
  const Device device = must(open_device(must(list_remote_devices({&worker.address(), 1}))[0].spec));
  const TensorType type{DType::kF32, {(1 << 17) + 64, 4096}};
  if (device.memory_free() < 2 * type.bytes()) GTEST_SKIP() << "too little memory";
  // Pages that are never written take no memory.
  void* pages = mmap(nullptr, type.bytes(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(pages, MAP_FAILED);
  const std::span bytes(static_cast<std::byte*>(pages), type.bytes());
  const std::size_t offsets[] = {0, (std::size_t{1} << 31) - 4, type.bytes() - 8};
  for (const std::size_t offset : offsets) std::memcpy(&bytes[offset], &offset, sizeof offset);
  const Tensor tensor = must(
      device.allocate({.type = type, .role = Op::kWeight, .contents = HostBuffer::wrap(bytes, nullptr)}));
  Queue queue = must(device.make_queue());
  for (const std::size_t offset : offsets) {
    const HostBuffer back = must(HostBuffer::allocate(sizeof offset));
    must(queue.read(tensor, offset, back).wait());
    EXPECT_EQ(std::memcmp(back.data(), &offset, sizeof offset), 0) << offset;
  }
  munmap(pages, type.bytes());
}

class ThroughAWorker : public ::testing::TestWithParam<const char*> {};

TEST_P(ThroughAWorker, ADevicePassesTheConformanceSuite) {
  const std::string device = GetParam();
  if (device == "opencl" && !contains(output_of({"devices"}), "| opencl:0"))
    GTEST_SKIP() << "no OpenCL device";
  WorkerProcess worker("--device " + device);
  Arguments arguments = words("check --quick -o json --rpc", {worker.address()});
  if (kSanitized) arguments.insert(arguments.end(), {"--filter", "contract/"});
  const Json counts = json_of(arguments);
  EXPECT_EQ(counts["failed"].integer(), 0);
  EXPECT_GT(counts["passed"].integer(), kSanitized ? 30 : 1000);
}

INSTANTIATE_TEST_SUITE_P(, ThroughAWorker, ::testing::Values("cpu", "hostile", "opencl"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace keel::test
