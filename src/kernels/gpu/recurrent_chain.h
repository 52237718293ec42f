#pragma once

#include <array>
#include <optional>

#include "kernels/gpu/launch_list_builder.h"

namespace keel::gpu {

/// The queries, keys or values of a recurrence. Without `conv`, they are x itself.
struct Source {
  Value x;
  Value conv;
  Value bias;
  Value norm;  ///< The node of an RMS norm.
};

/// A recurrence, with as much of its layer as recurrence.cl can do. That file explains the parts.
struct RecurrentChain {
  std::array<Source, 3> sources;  ///< The queries, the keys and the values.
  Value decays;
  Value betas;
  Value step_bias;
  Value rates;
  Value recurrence;
  Value skips;
  Value norm;
  Value gates;
  U32 gate_mode = kModeSilu;
  Value last;
};

/// The chain that starts at the builder's current node. A recurrence always starts one.
std::optional<RecurrentChain> find_recurrence(const LaunchListBuilder& builder);

/// A causal convolution, and what its input and its output are multiplied by.
struct ConvChain {
  Value x;
  Value before;
  Value conv;
  Value after;
  Value last;
};

/// The chain that starts at the builder's current node. A convolution always starts one.
std::optional<ConvChain> find_conv(const LaunchListBuilder& builder);

}  // namespace keel::gpu
