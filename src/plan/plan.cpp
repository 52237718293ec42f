#include "plan/plan.h"

#include <algorithm>
#include <limits>
#include <unordered_set>

#include "base/checked.h"
#include "base/errors.h"
#include "plan/liveness.h"

namespace keel::plan {

StorageRequest storage_request(const Graph& graph, Value parameter) {
  const Node& node = graph[parameter];
  return {.type = node.type, .role = node.op, .uses = graph.uses(parameter), .name = node.name};
}

Result<ArenaLayout> lay_out_arena(const Graph& graph, const Device& device) {
  KEEL_ASSIGN(const Support support, device.query(graph));
  KEEL_TRY(support.check_complete(graph).within(device.info().name));

  std::vector<Lifetime> buffers;  // All live at once.
  for (const Value parameter : graph.parameters()) {
    if (graph[parameter].op == Op::kInput) buffers.push_back({graph[parameter].type.bytes()});
  }
  const auto input_count = static_cast<std::ptrdiff_t>(buffers.size());
  for (const Value output : graph.outputs()) buffers.push_back({graph[output].type.bytes()});
  buffers.push_back({support.workspace_bytes});

  KEEL_ASSIGN(const ScratchLayout shared, share_scratch(buffers));
  const auto first_output = shared.offsets.begin() + input_count;
  return ArenaLayout{.inputs = {shared.offsets.begin(), first_output},
                     .outputs = {first_output, shared.offsets.end() - 1},
                     .workspace = shared.offsets.back(),
                     .bytes = shared.bytes};
}

Result<Footprint> measure(std::span<const Graph> graphs, const Device& device) {
  constexpr std::uint64_t kCeiling =
      std::numeric_limits<std::uint64_t>::max() / 4;  // So `total` cannot wrap.
  Footprint footprint;
  std::unordered_set<std::string_view> counted;
  for (const Graph& graph : graphs) {
    KEEL_ASSIGN(const ArenaLayout arena, lay_out_arena(graph, device));
    footprint.arena = std::max<std::uint64_t>(footprint.arena, arena.bytes);
    for (const Value parameter : graph.parameters()) {
      const Node& node = graph[parameter];
      if (node.op == Op::kInput || !counted.insert(node.name).second) continue;
      KEEL_ASSIGN(const std::size_t bytes, device.storage_bytes(storage_request(graph, parameter)));
      std::uint64_t& sum = node.op == Op::kWeight ? footprint.weights : footprint.state;
      sum = std::min(checked_add(sum, bytes).value_or(kCeiling), kCeiling);
    }
  }
  return footprint;
}

}  // namespace keel::plan
