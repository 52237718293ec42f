#pragma once

#include <cstdint>

#include "conformance/scenario.h"

namespace keel::conformance {

/// A random, well-conditioned graph of every kind of op, with views, weights, state, values that are used
/// twice and several outputs. It has one extent. Half of all seeds use only F32, and so have a tight
/// tolerance.
GraphCase random_graph(std::uint64_t seed);

/// An F32 layer around `gated_delta_rule`, in a random arrangement.
GraphCase random_recurrent_graph(std::uint64_t seed);

}  // namespace keel::conformance
