#include "exec/probe.h"

#include <algorithm>
#include <chrono>
#include <limits>

#include "exec/executor.h"
#include "keel/graph/builder.h"
#include "plan/planner.h"

namespace keel::exec {
namespace {

constexpr std::int64_t kRows = 8;
constexpr std::int64_t kSmallestSide = 256;
constexpr std::int64_t kLargestSide = 4096;
/// A run this long hides the cost of starting it.
constexpr double kLongEnoughSeconds = 1e-3;

/// The best of a few runs, or 0 if there can be none.
Result<double> time_matmul(const Device& device, DType weight_type, std::int64_t side) {
  const TensorType rows{DType::kF32, {kRows, side}};
  GraphBuilder builder;
  const Value x = builder.input("x", rows);
  KEEL_ASSIGN(
      const Graph graph,
      builder.build({builder.matmul(x, builder.weight("the speed probe", {weight_type, {side, side}}))}));
  const std::span devices(&device, 1);
  const Result<plan::Plan> plan = plan::Planner({&graph, 1}, devices).plan();
  if (plan.status().code() == StatusCode::kUnsupported) return 0.0;
  KEEL_TRY(plan.status());
  // Unlike a model's, this weight cannot be read again, so a lossy device takes more than the plan says.
  KEEL_ASSIGN(const std::size_t weight_bytes, device.storage_bytes(plan->residents.front().request()));
  if (plan->footprints.front().arena + weight_bytes > device.memory_free()) return 0.0;

  KEEL_ASSIGN(const TensorStore weights, load_weights(*plan, devices, {}));
  KEEL_ASSIGN(Executor executor, Executor::create(*plan, devices, weights, {}));
  KEEL_ASSIGN(const HostBuffer input, HostBuffer::allocate(rows.bytes()));
  KEEL_ASSIGN(const HostBuffer output, HostBuffer::allocate(rows.bytes()));
  double best = std::numeric_limits<double>::max();
  for (int round = 0; round < 3; ++round) {
    const auto start = std::chrono::steady_clock::now();
    KEEL_TRY(executor.run({.inputs = {&input, 1}, .outputs = {&output, 1}}));
    best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

}  // namespace

Result<double> probe_speed(const Device& device, DType weight_type) {
  double speed = 0;
  for (std::int64_t side = kSmallestSide; side <= kLargestSide; side *= 2) {
    KEEL_ASSIGN(const double seconds, time_matmul(device, weight_type, side));
    if (seconds == 0) break;
    speed = std::max(speed, static_cast<double>(kRows * side * side) / seconds);
    if (seconds >= kLongEnoughSeconds) break;
  }
  return speed;
}

}  // namespace keel::exec
