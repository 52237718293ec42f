#include "engine/placement.h"

#include "base/errors.h"
#include "keel/backends/devices.h"

namespace keel::engine {
namespace {

Result<exec::TensorStore> load_weights(const models::Model& model, const Graph& graph, const Device& device,
                                       const ProgressCallback& on_progress) {
  Progress progress{.task = "loading"};
  for (const Value parameter : graph.parameters()) {
    if (graph[parameter].op == Op::kWeight) progress.total += graph[parameter].type.bytes();
  }
  const auto report = [&] {
    return !on_progress || on_progress(progress) ? Status()
                                                 : Status(StatusCode::kCancelled, "loading was cancelled");
  };
  auto weights = exec::load_weights(graph, device, [&](const Node& weight) -> Result<HostBuffer> {
    KEEL_TRY(report());
    progress.done += weight.type.bytes();
    return model.weight(weight);
  });
  KEEL_TRY(model.file().verify());
  if (weights.ok()) KEEL_TRY(report());
  return weights;
}

}  // namespace

Result<Placement> Placement::open(const ModelOptions& options) {
  if (options.devices.size() > 1) {
    return error(StatusCode::kUnsupported,
                 "splitting a model across several devices ({}, {}{}) is not supported yet. Name one device.",
                 printable(options.devices[0].driver), printable(options.devices[1].driver),
                 options.devices.size() > 2 ? ", ..." : "");
  }
  if (options.threads < 0) {
    return error(StatusCode::kInvalidArgument, "the thread count must not be negative, but is {}",
                 options.threads);
  }
  DeviceSpec spec = options.devices.empty() ? DeviceSpec{.driver = "cpu"} : options.devices.front();
  if (spec.driver == "cpu" && options.threads > 0 && spec.option("threads") == nullptr) {
    spec.options.emplace_back("threads", std::to_string(options.threads));
  }
  KEEL_ASSIGN(Device device, open_device(spec));
  return Placement(std::move(device));
}

Result<Budget> Placement::budget(std::span<const Graph> graphs) const {
  KEEL_ASSIGN(plan::Footprint needed, plan::measure(graphs, device_));
  if (weights_) needed.weights = 0;
  return Budget{device_.info().name, needed, device_.memory_free()};
}

Result<exec::Executor> Placement::instantiate(const models::Model& model, std::span<const Graph> graphs,
                                              const ProgressCallback& progress) {
  if (!weights_) {
    KEEL_ASSIGN(weights_, load_weights(model, graphs.back(), device_, progress));
  }
  KEEL_ASSIGN(const exec::TensorStore state, exec::allocate_state(graphs.back(), device_));
  return exec::Executor::create(graphs, device_, *weights_, state);
}

}  // namespace keel::engine
