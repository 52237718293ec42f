#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <utility>

#include "keel/base/progress.h"
#include "keel/device/device.h"
#include "plan/plan.h"

namespace keel::exec {

/// Weights or state, by the device's position and the parameter's name. Copies share the tensors.
using TensorStore = std::map<std::pair<std::size_t, std::string>, Tensor>;

/// Gives the canonical bytes of a parameter, or none for zeros. Called once for each device that holds it.
/// For local devices that is in the graph's order, and the buffer is dropped before the next call unless the
/// device keeps it. For remote ones, several threads call at once.
using WeightSource = std::function<Result<HostBuffer>(const Node& parameter)>;

struct LoadHooks {
  /// See `StorageRequest::origin`. Called like the source.
  std::function<std::string(const Node& parameter)> origin;
  ProgressCallback progress;
  /// Makes a `StorageRequest::reread`. Without it, a lossy device takes more memory than was planned.
  std::function<decltype(StorageRequest::reread)(const Node& parameter)> reread;
  /// Makes a `StorageRequest::on_demand`, or nothing to have the weight read now.
  std::function<std::optional<OnDemand>(const plan::Resident& weight)> on_demand;
};

/// Returns `loaded` and every weight of the plan that it lacks, laid out for its uses. Remote devices all
/// load at once.
Result<TensorStore> load_weights(const plan::Plan& plan, std::span<const Device> devices,
                                 const WeightSource& source, TensorStore loaded = {},
                                 const LoadHooks& hooks = {});

/// Allocates every state of the plan. Without a source they are zeroed.
Result<TensorStore> allocate_state(const plan::Plan& plan, std::span<const Device> devices,
                                   const WeightSource& source = {});

}  // namespace keel::exec
