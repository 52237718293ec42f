#pragma once

#include <optional>

#include "models/model.h"
#include "plan/plan.h"

// Which weights a device reads from the file while the model runs.

namespace keel::engine {

/// Experts that stay in the file, because no device has room for them.
struct ExpertStreaming {
  double kept_share = 0;  ///< Of each layer's experts.
  /// The memory that is left to the system, for what is on its way from the disk.
  std::uint64_t reading_bytes = 0;

  /// Fits `Planner::kept_matrices`.
  std::optional<std::int64_t> kept_matrices(const Node& weight) const;
};

/// Nothing if the weight is to be read now. The result points into the model.
std::optional<OnDemand> read_on_demand(const models::Model& model, const plan::Resident& weight,
                                       bool quick_start);

}  // namespace keel::engine
