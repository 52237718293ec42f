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
  bool fills() const { return shares_.empty() && layer_devices_.size() > 1; }

  /// The first call measures the devices' speeds on this type, if there is a choice to make.
  Result<LayerSplit> split(const DeviceList& list, std::size_t layers, DType weight_type,
                           const plan::FitTest& fits);

 private:
  Status rank(const DeviceList& list, DType weight_type);

  /// The devices that share the last layers. Once they are ranked, the fastest is first.
  std::vector<std::size_t> layer_devices_;
  std::vector<float> shares_;  ///< One for each of those devices, or none.
  std::size_t unranked_ = 0;   ///< How many of those devices, from the first, have yet to be ranked.
  /// How many layers those devices get, if not all. The rest go to `cpu_`.
  std::optional<std::size_t> accelerator_layers_;
  std::size_t cpu_ = 0;
};

}  // namespace keel::engine
