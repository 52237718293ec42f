#include "conformance/op_bench.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>

#include "conformance/op_cases.h"

namespace keel::conformance {
namespace {

/// What a streaming op moves at least, so that it does not run from a cache.
constexpr std::int64_t kStreamBytes = std::int64_t{128} << 20;
constexpr std::int64_t kWidth = 2048;
constexpr std::int64_t kStreamRows = kStreamBytes / 2 / (kWidth * 4);

struct Workload {
  std::string name;
  std::function<std::vector<Value>(ScenarioBuilder&)> build;
  bool sets_ceiling = false;  ///< Runs whatever the filter.
};

/// Random rows, repeated, which is far quicker to make than random values.
Value large(ScenarioBuilder& b, Op role, const TensorType& type) {
  const Bytes some = random_tensor({type.dtype, {16, type.shape.row_size()}}, 1, b.random());
  Bytes bytes(type.bytes());
  for (std::size_t at = 0; at < bytes.size(); at += some.size())
    std::copy_n(some.data(), std::min(some.size(), bytes.size() - at), &bytes[at]);
  return b.parameter(role, type, std::move(bytes));
}

Value counting_to(ScenarioBuilder& b, std::int64_t count) { return counting(b, {Extent(), count}); }

Value rowwise(ScenarioBuilder& b, Op op) {
  const auto rows = [&](Op role = Op::kInput, DType dtype = DType::kF32) {
    return large(b, role, {dtype, {kStreamRows, kWidth / 128, 128}});
  };
  const Value x = rows();
  const auto flat = [&] { return b.reshape(x, {kStreamRows, kWidth}); };
  switch (op) {
    case Op::kCast: return b.cast(x, DType::kF16);
    case Op::kAdd: return b.add(x, rows());
    case Op::kMul: return b.mul(x, rows());
    case Op::kScale: return b.scale(x, 2);
    case Op::kActivate: return b.activate(x, Activation::kGelu);
    case Op::kGated: return b.gated(x, rows(), Activation::kSilu);
    case Op::kRmsNorm: return b.rms_norm(flat(), random_vector(b, kWidth), 1e-5F);
    case Op::kLayerNorm:
      return b.layer_norm(flat(), random_vector(b, kWidth), random_vector(b, kWidth), 1e-5F);
    case Op::kGatherRows: return b.gather_rows(x, counting_to(b, kStreamRows));
    case Op::kScatterRows:
      return b.scatter_rows(rows(Op::kState, DType::kF16), counting_to(b, kStreamRows), x);
    default: return b.rope(x, counting_to(b, kStreamRows), random_vector(b, 64), RopePairing::kAdjacent);
  }
}

/// Every token sees every slot.
Workload attention(std::int64_t tokens, std::int64_t slots) {
  return {fmt::format("attention/F16/{}", to_string(Sizes{tokens, 16, 8, 128, slots})),
          [=](ScenarioBuilder& b) {
            std::vector<std::int32_t> ranges;
            for (std::int64_t t = 0; t < tokens; ++t)
              ranges.insert(ranges.end(), {0, static_cast<std::int32_t>(slots)});
            const auto cache = [&] { return large(b, Op::kState, {DType::kF16, {slots, 8, 128}}); };
            return std::vector{b.attention(large(b, Op::kInput, {DType::kF32, {tokens, 16, 128}}), cache(),
                                           cache(), b.integers({Extent(), tokens}, ranges, 2), 0.09F)};
          }};
}

Workload matmul(DType dtype, std::int64_t tokens, std::int64_t rows, bool sets_ceiling) {
  return {fmt::format("matmul/{}/{}", info(dtype).name, to_string(Sizes{tokens, rows, kWidth})),
          [=](ScenarioBuilder& b) {
            return std::vector{b.matmul(large(b, Op::kInput, {DType::kF32, {tokens, kWidth}}),
                                        large(b, Op::kWeight, {dtype, {rows, kWidth}}))};
          },
          sets_ceiling};
}

std::vector<Workload> workloads() {
  std::vector<Workload> all;
  for (const DType dtype : numeric_types()) {
    const auto rows = kStreamBytes / static_cast<std::int64_t>(bytes_of(dtype, kWidth)) / 64 * 64;
    all.push_back(matmul(dtype, 1, rows, dtype == DType::kF32));
    all.push_back(
        matmul(dtype, 256, 1024, dtype == DType::kF32 || dtype == DType::kF16 || dtype == DType::kQ8_0));
  }
  all.push_back(attention(1, kStreamBytes / (2 * 8 * 128 * 2)));
  all.push_back(attention(128, 1024));
  for (const Op op : {Op::kCast, Op::kAdd, Op::kMul, Op::kScale, Op::kActivate, Op::kGated, Op::kRmsNorm,
                      Op::kLayerNorm, Op::kGatherRows, Op::kScatterRows, Op::kRope}) {
    all.push_back({fmt::format("{}/F32/{}", to_string(op), to_string(Sizes{kStreamRows, kWidth})),
                   [=](ScenarioBuilder& b) {
                     const Value result = rowwise(b, op);
                     return std::vector(op == Op::kScatterRows ? 0 : 1, result);
                   }});
  }
  return all;
}

/// The least of a few runs. The first warms up, and counts only if it takes too long to repeat.
Result<double> best_seconds(const std::function<Event()>& start) {
  using Clock = std::chrono::steady_clock;
  double best = 0;
  double total = 0;
  for (int run = 0; run < 10 && total < (run < 3 ? 2 : 0.2); ++run) {
    const Clock::time_point begin = Clock::now();
    KEEL_TRY(start().wait());
    const double seconds = std::chrono::duration<double>(Clock::now() - begin).count();
    best = run == 0 ? seconds : std::min(best, seconds);
    total += seconds;
  }
  return best;
}

Result<OpTiming> time_copy(const Device& device, Queue& queue) {
  KEEL_ASSIGN(const Tensor source, device.allocate_workspace(kStreamBytes / 2));
  KEEL_ASSIGN(const Tensor destination, device.allocate_workspace(kStreamBytes / 2));
  // Memory that was never written may all be one page of zeros.
  KEEL_TRY(queue.copy(destination, source).wait());
  KEEL_ASSIGN(const double seconds, best_seconds([&] { return queue.copy(source, destination); }));
  return OpTiming{"copy", seconds, kStreamBytes};
}

Result<OpTiming> time_op(const Device& device, Queue& queue, const Workload& workload) {
  KEEL_ASSIGN(const Scenario scenario, GraphCase{workload.name, 0, workload.build}.scenario());
  const Graph& graph = scenario.graph;
  const Node& node = graph.nodes().back();
  const auto values = [&](const Node& of) { return static_cast<double>(of.type.shape.element_count()); };
  OpTiming timing{workload.name};
  for (const Bytes& parameter : scenario.parameters) timing.bytes += static_cast<double>(parameter.size());
  for (const Value output : graph.outputs()) timing.bytes += static_cast<double>(graph[output].type.bytes());
  if (node.op == Op::kMatMul) timing.operations = 2 * values(node) * kWidth;
  if (node.op == Op::kAttention)
    timing.operations = 4 * values(node) * static_cast<double>(graph[node.inputs[1]].type.shape[0]);

  KEEL_ASSIGN(const Support support, device.query(graph));
  if (!support.check_complete(graph).ok()) return timing;
  KEEL_ASSIGN(const LoadedScenario loaded, LoadedScenario::create(scenario, device));
  KEEL_ASSIGN(timing.seconds, best_seconds([&] { return loaded.start(queue, {}); }));
  return timing;
}

void lift(Ceiling& ceiling, double amount, const OpTiming& timing) {
  if (timing.seconds > 0 && amount / timing.seconds > ceiling.per_second)
    ceiling = {amount / timing.seconds, timing.name};
}

}  // namespace

Result<OpBench> bench_ops(const Device& device, std::string_view filter, const ProgressCallback& progress) {
  const auto wanted = [&](const std::string& name) { return name.find(filter) != std::string::npos; };
  std::vector<Workload> chosen = workloads();
  if (std::none_of(chosen.begin(), chosen.end(), [&](const Workload& each) { return wanted(each.name); }))
    return Status(StatusCode::kNotFound, "no op's name contains the filter");
  std::erase_if(chosen, [&](const Workload& each) { return !each.sets_ceiling && !wanted(each.name); });

  KEEL_ASSIGN(Queue queue, device.make_queue(QueueStart::kOnWait));
  KEEL_ASSIGN(const OpTiming copy, time_copy(device, queue));
  OpBench bench;
  lift(bench.bandwidth, copy.bytes, copy);
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    if (progress && !progress({"timing", i, chosen.size()}))
      return Status(StatusCode::kCancelled, "the benchmark was cancelled");
    const Result<OpTiming> timing = time_op(device, queue, chosen[i]);
    KEEL_TRY(timing.status().within(chosen[i].name));
    lift(bench.bandwidth, timing->bytes, *timing);
    lift(bench.arithmetic, timing->operations, *timing);
    if (wanted(timing->name)) bench.timings.push_back(*timing);
  }
  return bench;
}

}  // namespace keel::conformance
