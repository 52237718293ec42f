#include "plan/plan.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/checked.h"

namespace keel::plan {

StorageRequest storage_request(const Graph& graph, Value parameter) {
  const Node& node = graph[parameter];
  return {.type = node.type, .role = node.op, .uses = graph.uses(parameter), .name = node.name};
}

TensorType scratch_type(std::size_t bytes) {
  return {DType::kI32, {static_cast<std::int64_t>(ceil_div(bytes, sizeof(std::int32_t)))}};
}

std::uint64_t add_bytes(std::uint64_t a, std::uint64_t b) {
  constexpr std::uint64_t kCeiling = std::numeric_limits<std::uint64_t>::max() / 8;
  return std::min(std::min(a, kCeiling) + std::min(b, kCeiling), kCeiling);
}

Footprint& Footprint::operator+=(const Footprint& other) {
  weights = add_bytes(weights, other.weights);
  state = add_bytes(state, other.state);
  arena = add_bytes(arena, other.arena);
  return *this;
}

std::uint64_t Plan::staging_bytes() const {
  return std::accumulate(staging.begin(), staging.end(), std::uint64_t{0}, add_bytes);
}

StorageRequest Resident::request() const {
  StorageRequest request{.type = node.type, .role = node.op, .uses = uses, .name = node.name};
  if (kept_matrices) request.on_demand = {*kept_matrices};
  return request;
}

}  // namespace keel::plan
