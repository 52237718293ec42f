#include <algorithm>
#include <thread>

#include "keel/device/array.h"
#include "keel/graph/builder.h"
#include "unit/device/gated_device.h"

namespace keel {
namespace {

using test::fails_with;
using test::is_ok;
using test::must;

constexpr TensorType kType{DType::kF32, {4}};
constexpr StatusCode kInvalid = StatusCode::kInvalidArgument;

HostBuffer byte_of(int value) { return must(HostBuffer::copy_of(std::array{static_cast<std::byte>(value)})); }
int value_of(const HostBuffer& buffer) { return static_cast<int>(buffer.data()[0]); }

Graph unary(bool declined = false) {
  GraphBuilder b;
  const Value x = b.input("x", kType);
  return must(b.build({declined ? b.mul(x, x) : b.scale(x, 2)}));
}

/// For a backend that blocks or defers, with queues that start at once or when waited for.
class QueueTest : public testing::TestWithParam<std::tuple<bool, QueueStart>> {
 protected:
  Device open(std::string_view spec = "gated") {
    return must(backend::open(test::GatedDriver(controls), must(DeviceSpec::parse(spec))));
  }
  static Queue queue_on(const Device& where) { return must(where.make_queue(std::get<1>(GetParam()))); }
  Tensor tensor() const { return must(device.allocate({.type = kType})); }
  Event run(Queue& on, Queue::Events after = {}) const { return on.run(program, workspace, {}, after); }
  int output_now() const {
    std::array<std::byte, 16> bytes{};
    must(Array(device, output).to_host(bytes));
    return static_cast<int>(bytes[0]);
  }

  test::GatedDriver::Controls controls{.deferring = std::get<0>(GetParam())};
  Device device = open();
  Tensor input = tensor();
  Tensor output = tensor();
  Tensor workspace = must(device.allocate_workspace(128));
  Program program = must(device.compile(unary(), std::array{input}, std::array{output}));
  Queue queue = queue_on(device);
};

TEST_P(QueueTest, CallsDoNotWaitAndTransfersDoNotOvertake) {
  const HostBuffer between = byte_of(0);
  const HostBuffer copied = byte_of(0);
  queue.write(output, 0, byte_of(10));
  run(queue);
  const Event first_read = queue.read(output, 0, between);
  queue.copy(output, input);
  queue.write(output, 0, byte_of(20));
  const Event last = queue.read(input, 0, copied);
  EXPECT_FALSE(first_read.finished());
  controls.gate.release();
  must(last.wait());
  EXPECT_TRUE(first_read.finished());
  EXPECT_EQ(value_of(between), 11);
  EXPECT_EQ(value_of(copied), 11);
  EXPECT_EQ(output_now(), 20);
}

TEST_P(QueueTest, OrdersTheSameBytesAcrossQueues) {
  Queue other = queue_on(device);
  const HostBuffer seen = byte_of(0);
  run(queue);
  other.read(output, 0, seen);
  other.write(output, 0, byte_of(40));
  run(queue);
  controls.gate.release(2);
  EXPECT_EQ(output_now(), 41);
  EXPECT_EQ(value_of(seen), 1);
}

TEST_P(QueueTest, DoesNotOrderWhatDoesNotConflict) {
  Queue held = must(device.make_queue(QueueStart::kOnWait));
  const Event pending = held.write(input, 0, byte_of(1));
  EXPECT_TRUE(is_ok(queue.write(input, 1, byte_of(2)).wait()));
  EXPECT_FALSE(pending.finished());
}

TEST_P(QueueTest, KeepsAliveWhatItNeedsAndThenLetsGo) {
  const HostBuffer seen = byte_of(0);
  run(queue);
  const Event read = queue.read(output, 0, seen);
  program = {};
  input = output = workspace = {};
  EXPECT_GT(device.memory_used(), 0U);
  controls.gate.release();
  must(read.wait());
  EXPECT_EQ(value_of(seen), 1);
  EXPECT_EQ(device.memory_used(), 0U);
}

TEST_P(QueueTest, AFailureReachesAllThatDependOnItUntilReset) {
  controls.on_run = []() -> Status { throw std::bad_alloc(); };
  const Device elsewhere = open();
  Queue foreign = queue_on(elsewhere);
  const Event before = queue.write(input, 0, byte_of(1));
  const Event failed = run(queue);
  const Event behind = queue.write(input, 0, byte_of(2));
  const Event dependent =
      foreign.write(must(elsewhere.allocate({.type = kType})), 0, byte_of(3), std::array{behind});
  controls.gate.release();
  for (const Event& event : {dependent, behind, failed})
    EXPECT_TRUE(fails_with(event.wait(), StatusCode::kOutOfMemory, {"gated: out of memory"}));
  EXPECT_TRUE(is_ok(before.wait()));
  EXPECT_FALSE(queue.write(input, 0, byte_of(4)).wait().ok());

  must(queue.reset());
  EXPECT_TRUE(is_ok(queue.write(input, 0, byte_of(5)).wait()));
  EXPECT_TRUE(is_ok(queue.finish()));
  EXPECT_FALSE(failed.wait().ok());
}

TEST_P(QueueTest, AnInvalidCommandCannotGoUnnoticed) {
  queue.write(output, 16, byte_of(1));
  EXPECT_TRUE(fails_with(queue.finish(), StatusCode::kOutOfRange, {"cannot write", "offset 16"}));
  EXPECT_TRUE(fails_with(queue.write(output, 0, byte_of(9)).wait(), StatusCode::kOutOfRange));
  EXPECT_EQ(output_now(), 0);
}

TEST_P(QueueTest, ASecondRefusalReportsTheFirst) {
  queue.write(output, 16, byte_of(1));
  EXPECT_TRUE(fails_with(queue.write({}, 0, byte_of(1)).wait(), StatusCode::kOutOfRange, {"offset 16"}));
}

TEST_P(QueueTest, FailsOnceMovedFrom) {
  Queue taken = std::move(queue);
  const Event refused = queue.write(output, 0, byte_of(1));
  EXPECT_TRUE(refused.finished());
  for (const Status& status : {refused.wait(), run(queue).wait(), queue.finish(), queue.reset()}) {
    EXPECT_TRUE(fails_with(status, kInvalid, {"moved from"}));
  }
  Queue& same = taken;
  taken = std::move(same);
  EXPECT_TRUE(is_ok(taken.write(output, 0, byte_of(7)).wait()));
  EXPECT_EQ(output_now(), 7);
}

TEST_P(QueueTest, ChecksEveryArgument) {
  const auto refused = [&](const Event& event, std::string_view words) {
    const Status status = event.wait();
    must(queue.reset());
    return fails_with(status, kInvalid, {words});
  };
  const Device elsewhere = open();
  const Tensor large = must(device.allocate_workspace(256));
  const Program inside =
      must(device.compile(unary(), std::array{input}, std::array{must(large.view(kType))}));
  EXPECT_TRUE(refused(queue.write({}, 0, byte_of(1)), "null"));
  EXPECT_TRUE(
      refused(queue.write(must(elsewhere.allocate({.type = kType})), 0, byte_of(1)), "another device"));
  EXPECT_TRUE(
      refused(queue.read(input, 0, HostBuffer::wrap(std::as_bytes(std::span("x")), nullptr)), "read-only"));
  EXPECT_TRUE(refused(queue.copy(input, workspace), "differ in size"));
  EXPECT_TRUE(refused(queue.copy(must(large.view(kType)), must(large.view(kType, 12))), "overlap"));
  EXPECT_TRUE(refused(queue.run({}, workspace, {}), "null"));
  EXPECT_TRUE(refused(queue.run(program, input, {}), "128 are needed"));
  EXPECT_TRUE(refused(queue.run(program, must(large.view({DType::kI32, {32}}, 4)), {}), "multiple of 64"));
  EXPECT_TRUE(refused(queue.run(inside, large, {}), "overlaps"));
  EXPECT_TRUE(refused(queue.run(program, workspace, std::array<std::int64_t, 1>{1}), "0 extents"));
  EXPECT_TRUE(
      fails_with(queue_on(elsewhere).run(program, workspace, {}).wait(), kInvalid, {"another device"}));
}

TEST_P(QueueTest, CompileChecksItsBindings) {
  const auto compile = [&](const Graph& graph, const Tensor& x, const Tensor& y) {
    return device.compile(graph, std::array{x}, std::array{y});
  };
  EXPECT_TRUE(fails_with(compile(unary(true), input, output), StatusCode::kUnsupported,
                         {"gated: cannot run", "mul"}));
  EXPECT_TRUE(fails_with(compile(unary(), input, input), kInvalid, {"overlaps"}));
  EXPECT_TRUE(fails_with(compile(unary(), workspace, output), kInvalid, {"cannot bind", "I32[32]"}));
  EXPECT_TRUE(fails_with(compile(unary(), must(open().allocate({.type = kType})), output), kInvalid,
                         {"another device"}));
  EXPECT_TRUE(fails_with(device.compile(unary(), {}, {}), kInvalid, {"1 parameters"}));
}

TEST_P(QueueTest, ItsDestructorFinishesTheWorkAndEventsOutliveIt) {
  controls.gate.release();
  Event event;
  {
    Queue brief = queue_on(device);
    event = run(brief);
  }
  EXPECT_TRUE(event.finished());
  EXPECT_TRUE(is_ok(event.wait()));
  EXPECT_EQ(output_now(), 1);
}

TEST_P(QueueTest, ManyThreadsAndQueuesLoseNoUpdate) {
  controls.gate.release(200);
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      Queue own = queue_on(device);
      Event last;
      for (int i = 0; i < 25; ++i) last = run(own, std::array{run(queue, std::array{last})});
      EXPECT_TRUE(is_ok(last.wait()));
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(output_now(), 200);
}

TEST_P(QueueTest, ArraysHaveArrivedOnReturn) {
  const TensorType type{DType::kI32, {(9 << 20) / 4 + 1}};  // More than one staging buffer.
  std::vector<std::byte> bytes(type.bytes());
  for (std::size_t i = 0; i < bytes.size(); i += 1021) bytes[i] = static_cast<std::byte>(i);
  const Array first = must(Array::from_host(device, type, bytes));
  const Array third = must(must(first.copy_to(device)).copy_to(open()));
  std::vector<std::byte> back(bytes.size());
  must(third.to_host(back));
  EXPECT_TRUE(back == bytes);
  EXPECT_TRUE(fails_with(third.to_host(std::span(back).first(8)), kInvalid, {"has 8"}));
  EXPECT_TRUE(fails_with(third.copy_from(Array(device, input)), kInvalid, {"F32[4]"}));
}

TEST_P(QueueTest, BudgetsHoldPerDeviceAndPerPool) {
  const Device small = open("gated:memory=1K");
  const Tensor held = must(small.allocate_workspace(1000));
  EXPECT_TRUE(fails_with(
      small.allocate({.type = {DType::kF32, {7}}, .name = "blk.7.ffn_up.weight"}), StatusCode::kOutOfMemory,
      {"gated: cannot allocate blk.7.ffn_up.weight (28 B)", "out of memory", "24 B free of 1.0 KiB"}));
  EXPECT_TRUE(is_ok(small.allocate_workspace(24)));
  EXPECT_EQ(small.memory_used(), 1000U);
  EXPECT_EQ(device.memory_free(), controls.pool_bytes - 1000 - device.memory_used());
}

INSTANTIATE_TEST_SUITE_P(All, QueueTest,
                         testing::Combine(testing::Bool(),
                                          testing::Values(QueueStart::kAtOnce, QueueStart::kOnWait)));

TEST(Tensor, ViewsStayInsideAlignedAndOnWholeRowsOfAWeight) {
  test::GatedDriver::Controls controls;
  const Device device = must(backend::open(test::GatedDriver(controls), {}));
  const Tensor plain = must(device.allocate_workspace(64));
  EXPECT_TRUE(is_ok(plain.view({DType::kQ8_0, {32}}, 30)));
  EXPECT_TRUE(fails_with(plain.view(kType, 52), StatusCode::kOutOfRange));
  EXPECT_TRUE(fails_with(plain.view(kType, SIZE_MAX - 3), StatusCode::kOutOfRange));
  EXPECT_TRUE(fails_with(plain.view(kType, 2), kInvalid, {"aligned"}));
  const Tensor weight = must(device.allocate({.type = {DType::kF32, {3, 4}}, .role = Op::kWeight}));
  EXPECT_TRUE(is_ok(weight.view(kType, 32)));
  EXPECT_TRUE(fails_with(weight.view(kType, 4), kInvalid, {"whole rows"}));
  EXPECT_TRUE(fails_with(weight.view({DType::kI32, {4}}), kInvalid, {"whole rows"}));
}

/// Succeeds at everything, and gives nothing.
class HollowDriver final : public backend::Driver {
  struct Hollow final : backend::Device {
    DeviceInfo info() const override { return {"hollow", "", "", 1024, 1024}; }
    Result<Support> query(const Graph& graph) override {
      return Support{std::vector<bool>(graph.nodes().size(), true)};
    }
    Result<std::unique_ptr<backend::Storage>> allocate(const StorageRequest& request) override {
      return request.name == "null" ? nullptr : std::make_unique<backend::Storage>();
    }
    Result<std::unique_ptr<backend::Program>> compile(const Graph& /*graph*/,
                                                      std::span<const backend::Region> /*parameters*/,
                                                      std::span<const backend::Region> /*outputs*/) override {
      return nullptr;
    }
    Result<std::unique_ptr<backend::Queue>> make_queue() override { return nullptr; }
  };

  std::string_view name() const override { return "hollow"; }
  Result<std::vector<DeviceInfo>> list() const override { return std::vector{Hollow().info()}; }
  Result<std::unique_ptr<backend::Device>> open(const DeviceSpec& spec) const override {
    return spec.index == 0 ? std::make_unique<Hollow>() : nullptr;
  }
};

TEST(Device, RefusesNullObjectsFromABackend) {
  const Device device = must(backend::open(HollowDriver(), {"hollow"}));
  const std::array input{must(device.allocate({.type = kType}))};
  const std::array output{must(device.allocate({.type = kType}))};
  for (const Status& status :
       {backend::open(HollowDriver(), {"hollow", 1}).status(),
        device.allocate({.type = kType, .name = "null"}).status(),
        device.compile(unary(), input, output).status(), device.make_queue().status()}) {
    EXPECT_TRUE(fails_with(status, StatusCode::kInternal, {"hollow", "null object"}));
  }
  EXPECT_EQ(device.memory_used(), 2 * kType.bytes());
}

TEST(DeviceSpec, ParsesOrExplains) {
  const DeviceSpec spec = must(DeviceSpec::parse("OpenCL:1:memory=512M:x=a=b"));
  EXPECT_EQ(spec.driver, "opencl");
  EXPECT_EQ(spec.index, 1);
  EXPECT_EQ(*spec.option("x"), "a=b");
  for (const char* text : {"", ":1", "cpu:", "cpu:-1", "cpu:0:1", "cpu:a=", "cpu:=1", "cpu:a=1:a=2"}) {
    EXPECT_TRUE(fails_with(DeviceSpec::parse(text), kInvalid, {"NAME[:INDEX]"})) << text;
  }
  test::GatedDriver::Controls controls;
  const auto open = [&](const std::string& size) {
    return backend::open(test::GatedDriver(controls), {"gated", 0, {{"memory", size}}});
  };
  for (const char* size : {"1.5M", "1536k", "1536KB", "1.5MiB", "1572864"})
    EXPECT_EQ(must(open(size)).memory_free(), 1572864U) << size;
  for (const char* size : {"0", "-1G", "M", "1X", "1iB", "1.2.3", "99999999999T"})
    EXPECT_TRUE(fails_with(open(size), kInvalid, {"not a size"})) << size;
}

}  // namespace
}  // namespace keel
