// The `remote` backend, against a worker in this process.

#include <algorithm>

#include "keel/backends/devices.h"
#include "keel/conformance/check.h"
#include "keel/graph/builder.h"
#include "rpc/wire/message.h"
#include "support/engine_helpers.h"
#include "support/local_worker.h"
#include "support/sanitizers.h"
#include "support/spy_device.h"

namespace keel::test {
namespace {

worker::Options serving_spy(Spy& spy) {
  return {.devices = {[&spy] { return spy.open(); }}};
}

class InProcess : public ::testing::TestWithParam<const char*> {};

TEST_P(InProcess, ADevicePassesTheConformanceSuite) {
  const std::string name = GetParam();
  if (kThreadSanitized && name != "cpu" && name != "hostile")
    GTEST_SKIP() << "the sanitizer cannot see into its library";
  if (const Result<Device> device = open_device(name); !device.ok())
    GTEST_SKIP() << device.status().message();
  LocalWorker worker(name);
  const CheckReport report = must(
      check_device([&] { return worker.open(); }, {.filter = kSanitized ? "contract/" : "", .quick = true}));
  EXPECT_TRUE(is_ok(report.status()));
  EXPECT_GT(report.count(Verdict::kPassed), kSanitized ? 20U : 500U);
}

INSTANTIATE_TEST_SUITE_P(, InProcess, ::testing::Values("cpu", "hostile", "opencl", "blas"),
                         [](const auto& test) { return test.param; });

class Remote : public ::testing::Test {
 protected:
  const TempDir folder;
  const std::string path = write_model(folder / "model.gguf", {.layers = 4});
  const std::vector<Token> tokens = some_tokens(12);
  const std::vector<float> expected = logits_of(open_on(path, "cpu:threads=1"), tokens);
};

TEST_F(Remote, ATokenCostsOneRequestToEachWorker) {
  LocalWorker workers[3];
  const Model model =
      must(open_on(path, {must(workers[0].open()), must(workers[1].open()), must(workers[2].open())},
                   {.shares = {1, 1, 1}}));
  Context context = must(Context::create(model));
  logits_of(context, batch_of(tokens));
  for (LocalWorker& worker : workers) worker.records = true;
  for (const Token token : tokens) logits_of(context, batch_of({&token, 1}));
  for (LocalWorker& worker : workers) {
    const std::vector<std::string> requests = worker.take_requests();
    EXPECT_EQ(requests.size(), tokens.size());
    for (const std::string& request : requests) EXPECT_LT(request.size(), 1000U);
  }
}

TEST_F(Remote, WhatTheWorkersDeviceDeclinesRunsOnTheClient) {
  Spy spy;
  spy.declines = [](const Graph&, const Node& node) { return node.op == Op::kPagedAttention; };
  LocalWorker worker(serving_spy(spy));
  EXPECT_TRUE(same_bits(logits_of(must(open_on(path, {must(worker.open())})), tokens), expected));
  EXPECT_GT(spy.runs, 4);
}

TEST_F(Remote, ReportsTheMemoryAndTheSizesOfTheWorkersDevice) {
  const std::string name = "hostile:memory=3M";
  LocalWorker worker(name);
  const Device remote = must(worker.open());
  EXPECT_EQ(remote.memory_free(), 3U << 20);
  EXPECT_EQ(remote.info().address, "local:1");
  const Use use{Op::kMatMul, 1};
  const StorageRequest request{.type = {DType::kQ4_0, {37, 96}}, .role = Op::kWeight, .uses = {&use, 1}};
  EXPECT_EQ(must(remote.storage_bytes(request)), must(must(open_device(name)).storage_bytes(request)));

  // Another client takes memory that this one still believes to be free.
  const Tensor taken = must(must(worker.open()).allocate_workspace(2 << 20));
  EXPECT_TRUE(
      fails_with(remote.allocate_workspace(2 << 20), StatusCode::kOutOfMemory, {"local:1", "free of 3"}));
  EXPECT_TRUE(is_ok(remote.allocate_workspace(1 << 19)));
}

TEST_F(Remote, ASlowWorkerIsNotLost) {
  Spy spy;
  spy.on_run = [&] {
    if (spy.runs == 1) std::this_thread::sleep_for(std::chrono::seconds(7));
    return Status();
  };
  LocalWorker worker(serving_spy(spy));
  const Model model = must(open_on(path, {must(worker.open(wire::Seconds(5)))}, {.recover = false}));
  EXPECT_TRUE(same_bits(logits_of(model, tokens), expected));
}

TEST_F(Remote, ASilentWorkerIsLostForGood) {
  LocalWorker worker;
  const Device device = must(worker.open());
  const Tensor tensor = must(device.allocate_workspace(64));
  Queue queue = must(device.make_queue());
  worker.set_timeout(wire::Seconds(0.5));
  worker.mute();
  EXPECT_TRUE(fails_with(queue.read(tensor, 0, must(HostBuffer::allocate(64))).wait(),
                         StatusCode::kUnavailable, {"local:1", "silent for 0.5 s"}));
  EXPECT_TRUE(fails_with(device.ping(), StatusCode::kUnavailable, {"silent"}));
  EXPECT_TRUE(fails_with(device.allocate_workspace(64), StatusCode::kUnavailable, {"silent"}));
}

TEST_F(Remote, AFailureOfTheDeviceComesBackAndEndsNothingElse) {
  Spy spy;
  spy.on_run = [&] { return spy.runs == 1 ? Status(StatusCode::kInternal, "it \x1b[2Jbroke") : Status(); };
  LocalWorker worker(serving_spy(spy));
  Context context = must(Context::create(must(open_on(path, {must(worker.open())}))));
  EXPECT_TRUE(
      fails_with(context.decode(batch_of(tokens)), StatusCode::kInternal, {"local:1", "it  [2Jbroke"}));
  EXPECT_TRUE(same_bits(logits_of(context, batch_of(tokens)), expected));
}

TEST_F(Remote, RepliesThatMakeNoSenseAreErrors) {
  const std::function<void(rpc::Reply&, wire::Bytes&)> faults[] = {
      [](rpc::Reply& reply, wire::Bytes&) { reply.set_serial(99); },
      [](rpc::Reply& reply, wire::Bytes&) { reply.set_done(7); },
      [](rpc::Reply& reply, wire::Bytes&) { reply.set_done(0); },
      [](rpc::Reply&, wire::Bytes& payload) { payload = payload.first(payload.size() / 2); }};
  for (const auto& fault : faults) {
    LocalWorker worker;
    const Device device = must(worker.open());
    const Tensor tensor = must(device.allocate_workspace(64));
    worker.tamper = [&](std::string& message) {
      rpc::Reply reply;
      wire::Bytes payload = must(wire::decode(message, reply));
      fault(reply, payload);
      message = must(wire::encode(reply, {&payload, 1}));
    };
    const Status read = must(device.make_queue()).read(tensor, 0, must(HostBuffer::allocate(64))).wait();
    EXPECT_NE(read.message().find("makes no sense"), std::string::npos) << read.message();
  }
}

TEST_F(Remote, ManyThreadsShareOneDeviceAndOneWorker) {
  LocalWorker worker;
  const Model shared = must(open_on(path, {must(worker.open())}));
  std::vector<std::jthread> threads;
  threads.reserve(6);
  for (int i = 0; i < 6; ++i) {
    threads.emplace_back([&, i] {
      const Model model = i % 2 == 0 ? shared : must(open_on(path, {must(worker.open())}));
      EXPECT_TRUE(same_bits(logits_of(model, tokens, {.length = 16, .pass_tokens = 5}), expected));
    });
  }
}

}  // namespace
}  // namespace keel::test
