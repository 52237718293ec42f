#include <algorithm>
#include <atomic>

#include "conformance/op_cases.h"
#include "keel/backends/devices.h"
#include "keel/device/array.h"
#include "support/status_checks.h"

namespace keel::conformance {
namespace {

using test::fails_with;
using test::is_ok;
using test::must;

constexpr std::array<Use, 1> kAsMatrix = {{{Op::kMatMul, 1}}};
constexpr std::array<Use, 1> kAsKeys = {{{Op::kAttention, 1}}};
constexpr std::array<Use, 1> kAsValues = {{{Op::kAttention, 2}}};

Bytes contents(const Device& device, const Tensor& tensor) {
  Bytes bytes(tensor.bytes());
  must(Array(device, tensor).to_host(bytes));
  return bytes;
}

/// Each kind of storage that the cpu device rearranges.
std::vector<StorageRequest> rearranged() {
  std::vector<StorageRequest> requests = {{{DType::kF16, {300, 2, 21}}, Op::kState, kAsKeys},
                                          {{DType::kF16, {300, 2, 21}}, Op::kState, kAsValues}};
  for (const DType dtype : numeric_types()) {
    requests.push_back(
        {{dtype, {37, is_quantized(dtype) ? 2 * info(dtype).block_size : 45}}, Op::kWeight, kAsMatrix});
  }
  return requests;
}

/// Runs a graph of one output on tensors that were laid out beforehand.
Outcome evaluate(const Device& device, const Graph& graph, const std::vector<Tensor>& parameters) {
  const Tensor output = must(device.allocate({graph[graph.outputs()[0]].type}));
  const Program program = must(device.compile(graph, parameters, std::array{output}));
  Queue queue = must(device.make_queue());
  must(queue.run(program, must(device.allocate_workspace(program.workspace_bytes())), {}).wait());
  return {"output", output.type(), contents(device, output)};
}

Tensor upload(const Device& device, StorageRequest request, const Bytes& bytes) {
  request.contents = must(HostBuffer::copy_of(bytes));
  return must(device.allocate(request));
}

TEST(CpuStorage, PartialWritesAndReadsSpeakCanonicalBytes) {
  Random random(1);
  for (const char* spec : {"cpu", "cpu:isa=portable"}) {
    const Device device = must(open_device(spec));
    Queue queue = must(device.make_queue());
    for (const StorageRequest& request : rearranged()) {
      SCOPED_TRACE(to_string(request.type));
      Bytes expected = random_tensor(request.type, 1, random);
      const Tensor tensor = upload(device, request, expected);
      const std::int64_t size = std::ssize(expected);
      for (int round = 0; round < 12; ++round) {
        const std::int64_t begin = random.between(0, size);
        const std::int64_t length =
            random.between(0, std::min<std::int64_t>(size - begin, round % 2 == 0 ? 40 : size));
        const std::span part(expected.data() + begin, static_cast<std::size_t>(length));
        const HostBuffer read = must(HostBuffer::allocate(part.size()));
        must(queue.read(tensor, static_cast<std::size_t>(begin), read).wait());
        ASSERT_TRUE(std::equal(part.begin(), part.end(), read.data()));
        std::generate(part.begin(), part.end(), [&] { return static_cast<std::byte>(random.next()); });
        queue.write(tensor, static_cast<std::size_t>(begin), must(HostBuffer::copy_of(part)));
      }
      EXPECT_TRUE(contents(device, tensor) == expected);
    }
  }
}

TEST(CpuStorage, ViewsOfARearrangedWeightComputeLikePlainOnes) {
  const Device device = must(open_device("cpu"));
  Random random(2);
  for (const DType dtype : {DType::kBF16, DType::kQ5_1, DType::kQ6_K}) {
    const TensorType whole{dtype, {50, 256}};
    const TensorType part{dtype, {21, 256}};
    const Bytes bytes = random_tensor(whole, 0.1F, random);
    const Tensor arranged = upload(device, {whole, Op::kWeight, kAsMatrix}, bytes);
    const Tensor plain = upload(device, {whole}, bytes);
    const std::array<std::int32_t, 3> rows = {20, 0, 7};
    const Tensor index =
        must(Array::from_host(device, {DType::kI32, {3}}, std::as_bytes(std::span(rows)))).tensor();

    GraphBuilder b;
    const Value weight = b.weight("weight", part);
    const Value product = b.matmul(b.gather_rows(weight, b.input("index", index.type())), weight);
    const Graph graph = must(b.build({product}));
    for (const std::size_t first_row : {0, 3, 16, 29}) {
      const auto on = [&](const Tensor& tensor) {
        return evaluate(device, graph, {must(tensor.view(part, first_row * whole.row_bytes())), index});
      };
      EXPECT_TRUE(on(arranged) == on(plain)) << info(dtype).name << " from row " << first_row;
    }
  }
}

TEST(CpuStorage, AnUndeclaredUseCanReadAndUpdateIt) {
  const Device device = must(open_device("cpu"));
  Random random(3);
  for (const StorageRequest& request : rearranged()) {
    if (!is_float(request.type.dtype)) continue;
    const Bytes bytes = random_tensor(request.type, 1, random);
    TensorType rest = request.type;
    rest.shape[0] -= 1;
    TensorType row{DType::kF32, rest.shape};
    row.shape[0] = 1;
    const Tensor zero = must(device.allocate({{DType::kI32, {1}}}));
    const Tensor fresh = upload(device, {row}, random_tensor(row, 1, random));

    GraphBuilder b;
    const Value state = b.state("state", rest);
    const Value index = b.input("index", zero.type());
    const Graph graph = must(b.build({b.scatter_rows(state, index, b.input("row", row))}));
    const auto update = [&](const StorageRequest& how) {
      const Tensor tensor = upload(device, how, bytes);
      const Outcome copy =
          evaluate(device, graph, {must(tensor.view(rest, tensor.bytes() - rest.bytes())), zero, fresh});
      return std::pair(copy, contents(device, tensor));
    };
    EXPECT_TRUE(update(request) == update({request.type})) << to_string(request.type);
    EXPECT_FALSE(update(request).second == bytes);
  }
}

/// Stands for a mapped file.
struct Mapped final : HostBuffer::Owner {
  void evict(std::span<const std::byte> part) const noexcept override { evicted += part.size(); }
  Bytes bytes = Bytes(4096, std::byte{1});
  mutable std::atomic<std::size_t> evicted = 0;
};

TEST(CpuStorage, AMappedWeightIsEitherKeptOrTransformedAndEvicted) {
  const Device device = must(open_device("cpu"));
  const auto file = std::make_shared<Mapped>();
  const auto load = [&](std::span<const Use> uses) {
    return must(
        device.allocate({{DType::kF16, {32, 64}}, Op::kWeight, uses, HostBuffer::wrap(file->bytes, file)}));
  };
  const Tensor transformed = load(kAsMatrix);
  EXPECT_EQ(file->evicted, 4096U);
  EXPECT_EQ(file.use_count(), 1);

  const Tensor kept = load({});
  EXPECT_EQ(file.use_count(), 2);
  EXPECT_EQ(device.memory_used(), 8192U);
  must(Array(device, kept).copy_from(Bytes(4096, std::byte{2})));
  EXPECT_TRUE(contents(device, kept) == Bytes(4096, std::byte{2}));
  EXPECT_TRUE(contents(device, transformed) == file->bytes);
}

TEST(Devices, RefuseIndicesOutOfRange) {
  for (const char* spec : {"reference", "cpu:threads=2"}) {
    const Device device = must(open_device(spec));
    for (const std::vector<std::int32_t>& bad : {std::vector{-1, 1}, {9, 10}, {INT32_MAX, INT32_MIN}}) {
      for (const Op op : {Op::kGatherRows, Op::kScatterRows, Op::kAttention}) {
        for (const std::int64_t count : {1, 4}) {
          ScenarioBuilder b("bad");
          const auto tokens = b.tokens(count);
          const Value cache = b.random_parameter(Op::kState, {DType::kF16, {9, 1, 4}});
          const Value x = b.activations(tokens, Sizes{1, 4});
          const Value index =
              b.integers(tokens, std::vector{bad[0], bad[1], 0, 0, 0, 0, 0, 0}, op == Op::kAttention ? 2 : 0);
          const Value result =
              op == Op::kAttention
                  ? b.attention(x, cache, cache, index, 1)
                  : (op == Op::kGatherRows ? b.gather_rows(cache, index) : b.scatter_rows(cache, index, x));
          EXPECT_TRUE(fails_with(run_scenario(must(b.finish(std::array{result})), device),
                                 StatusCode::kOutOfRange, {to_string(op), "9"}));
        }
      }
    }
  }
}

TEST(Devices, ExplainABadSpec) {
  constexpr StatusCode kInvalid = StatusCode::kInvalidArgument;
  EXPECT_TRUE(fails_with(open_device("tpu"), kInvalid, {"tpu", "cpu", "reference"}));
  EXPECT_TRUE(fails_with(open_device("cpu:thread=2"), kInvalid, {"'thread'", "memory, threads, isa"}));
  EXPECT_TRUE(fails_with(open_device("cpu:threads=0"), kInvalid, {"1 to 1024"}));
  EXPECT_TRUE(fails_with(open_device("cpu:isa=mmx"), kInvalid, {"mmx", "portable"}));
  EXPECT_TRUE(fails_with(open_device("cpu:1"), StatusCode::kNotFound));
  for (const DriverReport& driver : must(list_devices())) {
    for (const DeviceInfo& device : driver.devices) EXPECT_TRUE(is_ok(open_device(device.name)));
  }
}

}  // namespace
}  // namespace keel::conformance
