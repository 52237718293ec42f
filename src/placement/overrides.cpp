#include "placement/overrides.h"

#include <algorithm>

#include "base/errors.h"
#include "keel/base/cause.h"

namespace keel::engine {
namespace {

/// Whether a parameter holds the matrices of experts, or their biases.
bool is_of_experts(const Graph& graph, Value parameter) {
  return graph[parameter].op == Op::kWeight && std::ranges::any_of(graph.uses(parameter), [](Use use) {
           return use == Use{Op::kExpertMatMul, 1} || use == Use{Op::kGatherWithin, 0};
         });
}

}  // namespace

std::optional<std::size_t> find_device(const DeviceList& list, const DeviceSpec& wanted) {
  for (std::size_t device = 0; device < list.devices.size(); ++device) {
    const Result<DeviceSpec> spec = DeviceSpec::parse(list.devices[device].info().name);
    if (spec.ok() && spec->driver == wanted.driver && spec->index == wanted.index) return device;
  }
  return std::nullopt;
}

Result<Overrides> Overrides::create(const DeviceList& list, const ModelOptions& options) {
  Overrides overrides;
  for (const auto& [source, spec] : options.overrides) {
    KEEL_ASSIGN(text::Pattern pattern, text::Pattern::compile(source));
    const std::optional<std::size_t> device = find_device(list, spec);
    if (!device) {
      return error(kInvalid,
                   "an override sends '{}' to {}:{}, which the model does not use. Add it to the devices.",
                   printable(source), printable(spec.driver), spec.index)
          .with_cause(Cause::kOverrideDeviceUnused);
    }
    overrides.rules_.emplace_back(std::move(pattern), *device);
  }
  return overrides;
}

Result<Overrides::Pins> Overrides::find(const Graph& graph) const {
  Pins pins(graph.nodes().size());
  for (const Value parameter : graph.parameters()) {
    for (const auto& [pattern, device] : rules_) {
      if (graph[parameter].op != Op::kWeight || pins[parameter.id]) break;
      KEEL_ASSIGN(const bool matches, pattern.occurs_in(graph[parameter].name));
      if (matches) pins[parameter.id] = device;
    }
  }
  return pins;
}

bool has_experts(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node& node) { return node.op == Op::kExpertMatMul; });
}

Overrides::Pins with_experts_on(std::size_t device, std::size_t count, const Graph& graph,
                                std::span<const Value> layers, Overrides::Pins pins) {
  const Value end = layers[std::min(count, layers.size() - 1)];
  for (const Value parameter : graph.parameters()) {
    if (parameter.id < end.id && is_of_experts(graph, parameter) && !pins[parameter.id])
      pins[parameter.id] = device;
  }
  return pins;
}

std::vector<plan::Stage> make_stages(const Graph& graph, std::span<const Value> layers,
                                     std::span<const std::size_t> split, const Overrides::Pins& pins) {
  Overrides::Pins among_experts(pins.size());
  std::vector<plan::Stage> stages;
  std::size_t layer = 0;
  for (Value value{0}; value.id < std::ssize(pins); ++value.id) {
    const Node& node = graph[value];
    while (layer + 1 < layers.size() && layers[layer + 1].id <= value.id) ++layer;
    if (!is_computation(node.op)) continue;
    std::optional<std::size_t> pin = among_experts[node.inputs[0].id];
    for (const Value input : node.inputs) {
      if (pins[input.id]) pin = pins[input.id];
    }
    const bool is_routed =
        node.op == Op::kExpertMatMul || node.op == Op::kGatherWithin || among_experts[node.inputs[0].id];
    if (is_routed && node.op != Op::kWeightedSum) among_experts[value.id] = pin;
    const std::size_t device = pin.value_or(split[layer]);
    if (stages.empty() || stages.back().device != device) stages.push_back({value, device});
  }
  return stages;
}

}  // namespace keel::engine
