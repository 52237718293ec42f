#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "placement/device_list.h"
#include "plan/split.h"

namespace keel::engine {

/// The first node of each layer of a model's graph, and then of the output. The embedding is in layer 0.
std::vector<Value> find_layers(const Graph& graph);

/// The device of each layer, and then of the output.
using LayerSplit = std::vector<std::size_t>;

/// What one device has: "0-11", "12-29, output", or nothing.
std::string describe_layers(const LayerSplit& split, std::size_t device);

/// Divides the layers as a model's options ask.
class LayerSplitter {
 public:
  /// Notes the options that have no effect on these devices.
  static Result<LayerSplitter> create(const DeviceList& list, const ModelOptions& options);

  /// Whether the split depends on free memory.
  bool fills() const { return shares_.empty() && takers_.size() > 1; }

  /// The first call measures the devices' speeds on this type, if there is a choice to make.
  Result<LayerSplit> split(const DeviceList& list, std::size_t layers, DType weight_type,
                           const plan::FitTest& fits);

 private:
  Status rank(const DeviceList& list, DType weight_type);

  std::vector<std::size_t> takers_;   ///< Of the last layers. Once ranked, the fastest is first.
  std::vector<float> shares_;         ///< Of each taker, or none.
  std::size_t unranked_ = 0;          ///< How many takers, from the first, have yet to be put in order.
  std::optional<std::size_t> taken_;  ///< How many layers they take, if not all. The rest go to `cpu_`.
  std::size_t cpu_ = 0;
};

}  // namespace keel::engine
