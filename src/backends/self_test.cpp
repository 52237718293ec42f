#include "backends/self_test.h"

#include <array>
#include <cmath>
#include <random>

#include "base/byte_order.h"
#include "base/errors.h"
#include "keel/base/log.h"
#include "keel/base/version.h"
#include "keel/graph/builder.h"
#include "os/files.h"
#include "os/keyed_cache.h"
#include "plan/plan.h"

namespace keel {
namespace {

constexpr std::int64_t kTestTokens = 66;
/// Each of these takes other kernels.
constexpr std::array<std::int64_t, 4> kLiveTokens = {1, 3, 20, kTestTokens};

/// The name of a weight whose F16 numbers are all subnormal, as the scales of real Q6_K often are.
constexpr std::string_view kSubnormal = "subnormal";

Result<Graph> test_graph() {
  constexpr std::int64_t kWidth = 256;
  GraphBuilder b;
  const Extent tokens = b.extent(kTestTokens);
  const Value x = b.input("x", {DType::kF32, {kTestTokens, kWidth}}, tokens);
  const Value slots = b.input("slots", {DType::kI32, {kTestTokens}}, tokens);
  const auto matrix = [&](std::string_view name, DType dtype) {
    return b.weight(name, {dtype, {32, kWidth}});
  };
  std::vector<Value> outputs;

  const Value normed = b.rms_norm(x, b.weight("norm", {DType::kF32, {kWidth}}), 1e-5F);
  for (const DType dtype : {DType::kF16, DType::kQ4_K, DType::kQ6_K})
    outputs.push_back(b.name(b.matmul(normed, matrix(info(dtype).name, dtype)), info(dtype).name));
  const Value gate = b.matmul(x, matrix("gate", DType::kQ4_0));
  const Value gated = b.gated(gate, b.matmul(x, matrix("up", DType::kQ4_0)), Activation::kSilu);
  outputs.push_back(b.name(gated, "gate"));
  const Value branch = b.matmul(x, matrix("branch", DType::kQ8_0));
  outputs.push_back(b.name(b.add(b.scale(branch, 64), gated), "residual"));

  outputs.push_back(b.name(b.matmul(x, matrix(kSubnormal, DType::kQ6_K)), "subnormal scales"));

  const Value ranges = b.input("ranges", {DType::kI32, {kTestTokens, 2}}, tokens);
  const Value experts = b.weight("experts", {DType::kQ4_0, {kTestTokens + 1, 32, kWidth}});
  const Value routed = b.expert_matmul(b.reshape(x, {kTestTokens, 1, kWidth}), experts, ranges);
  outputs.push_back(b.name(routed, "expert"));

  const auto head = [&](std::int64_t number) {
    return b.slice(b.reshape(x, {kTestTokens, 4, 64}), 1, number, 1);
  };
  const Value frequencies = b.weight("frequencies", {DType::kF32, {32}});
  const auto rotated = [&](Value heads) { return b.rope(heads, slots, frequencies, RopePairing::kHalves); };
  const auto stored = [&](std::string_view name, Value rows) {
    return b.scatter_rows(b.state(name, {DType::kF16, {kTestTokens, 1, 64}}), slots, rows);
  };
  const Value queries = rotated(head(0));
  const Value keys = stored("keys", rotated(head(1)));
  const Value values = stored("values", head(2));
  outputs.push_back(b.name(b.attention(queries, keys, values, ranges, 1), "attention"));
  return b.build(outputs);
}

/// Token t has slot t, sees those up to it, and takes experts 0 and t + 1. Weights are any bytes in which no
/// F16 number reaches 2^-7.
Result<HostBuffer> test_contents(const Node& node, std::minstd_rand& random) {
  KEEL_ASSIGN(HostBuffer buffer, HostBuffer::allocate(node.type.bytes()));
  std::byte* bytes = buffer.mutable_data();
  for (std::size_t at = 0; at < buffer.size(); at += 4) {
    const auto index = static_cast<std::int32_t>(at / 4);
    if (node.type.dtype == DType::kF32) {
      store(bytes + at, static_cast<float>(random() % 2048) / 1024 - 1);
    } else if (node.type.dtype == DType::kI32) {
      store(bytes + at, node.type.shape.rank() == 1 ? index : index % 2 * (index / 2 + 1));
    } else {
      store(bytes + at,
            static_cast<std::uint32_t>(random() & (node.name == kSubnormal ? 0x83FF83FFU : 0x9FFF9FFFU)));
    }
  }
  return buffer;
}

/// Each output, for each number of tokens.
Result<std::vector<HostBuffer>> test_results(const Graph& graph, const Device& device) {
  std::minstd_rand random(1);
  std::vector<Tensor> parameters;
  for (const Value parameter : graph.parameters()) {
    StorageRequest request = plan::storage_request(graph, parameter);
    KEEL_ASSIGN(request.contents, test_contents(graph[parameter], random));
    KEEL_ASSIGN(parameters.emplace_back(), device.allocate(request));
  }
  std::vector<Tensor> outputs;
  for (const Value output : graph.outputs()) {
    KEEL_ASSIGN(outputs.emplace_back(), device.allocate({graph[output].type}));
  }
  KEEL_ASSIGN(const Program program, device.compile(graph, parameters, outputs));
  KEEL_ASSIGN(const Tensor workspace, device.allocate_workspace(program.workspace_bytes()));
  KEEL_ASSIGN(Queue queue, device.make_queue(QueueStart::kOnWait));
  std::vector<HostBuffer> results;
  for (const std::int64_t live : kLiveTokens) {
    queue.run(program, workspace, std::array{live});
    for (const Tensor& output : outputs) {
      KEEL_ASSIGN(results.emplace_back(), HostBuffer::allocate(output.bytes() / kTestTokens * live));
      queue.read(output, 0, results.back());
    }
  }
  KEEL_TRY(queue.finish());
  return results;
}

double relative_error(const HostBuffer& actual, const HostBuffer& expected) {
  double difference = 0;
  double power = 0;
  for (std::size_t at = 0; at < actual.size(); at += sizeof(float)) {
    const double wanted = load<float>(expected.data() + at);
    difference += std::pow(load<float>(actual.data() + at) - wanted, 2);
    power += wanted * wanted;
  }
  return std::sqrt(difference / power);
}

/// Describes the first result that is wrong. The text is empty if all are right.
Result<std::string> first_mismatch(const Device& card, const Device& judge) {
  constexpr double kTolerance = 0.05;  // Both round x to 8 bits, each in its own way.
  KEEL_ASSIGN(const Graph graph, test_graph());
  KEEL_ASSIGN(const std::vector<HostBuffer> expected, test_results(graph, judge));
  KEEL_ASSIGN(const std::vector<HostBuffer> actual, test_results(graph, card));
  const std::span<const Value> outputs = graph.outputs();
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double deviation = relative_error(actual[i], expected[i]);
    if (deviation <= kTolerance) continue;
    return fmt::format("its {} result differs from the CPU's by {:.2g} in a pass of {}",
                       graph[outputs[i % outputs.size()]].name, deviation, kLiveTokens[i / outputs.size()]);
  }
  return std::string();
}

}  // namespace

Status self_test(const Device& card, const Device& judge) {
  KEEL_ASSIGN(const std::string mismatch, first_mismatch(card, judge));
  return mismatch.empty() ? Status() : Status(StatusCode::kInternal, mismatch);
}

Status vet(DeviceInfo& gpu, const backend::Driver& driver, const backend::Driver& judge) {
  constexpr std::string_view kPassed = "passed";
  if (!gpu.automatic) return {};
  const KeyedCache cache(user_cache_folder("self-tests"), "Keel self-test, format 1");
  std::string key = fmt::format("{} {} {} {}", version(), driver.name(), gpu.description, gpu.location);
  for (const auto& [name, value] : gpu.properties) key += fmt::format(" {}={}", name, value);

  std::optional<std::string> verdict = cache.load(key);
  const bool is_remembered = verdict.has_value();
  if (!verdict) {
    KEEL_ASSIGN(const Device reference, backend::open(judge, {.options = {{"threads", "1"}}}));
    KEEL_ASSIGN(const DeviceSpec spec, DeviceSpec::parse(gpu.name));
    const Result<Device> device = backend::open(driver, spec);
    const Result<std::string> mismatch = device.ok() ? first_mismatch(*device, reference) : device.status();
    if (mismatch.ok()) {
      verdict = mismatch->empty() ? kPassed : *mismatch;
      cache.store(key, [&] { return *verdict; });
    } else {
      verdict = mismatch.status().message();  // A GPU that is full, busy or lost may well pass the next time.
    }
  }
  gpu.automatic = *verdict == kPassed;
  gpu.properties.emplace_back("self_test", gpu.automatic ? kPassed : "failed");
  if (gpu.automatic) return {};
  log_message(LogLevel::kWarning,
              fmt::format("{} is used only if it is named. Its self-test failed: {}{}", gpu.name, *verdict,
                          is_remembered
                              ? fmt::format(". Delete {} to test it again.", user_cache_folder("self-tests"))
                              : ""));
  return {};
}

}  // namespace keel
