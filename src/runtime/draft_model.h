#pragma once

#include "keel/engine/speculation.h"
#include "runtime/model_state.h"

// The models that draft for another. They run in this process alone, even under MPI. Unless the options name
// devices, they share one of the other model's, and with it its threads.

namespace keel::engine {

/// Fails if its vocabulary is not that of the target.
Result<Model> open_draft_model(const Model& target, const SpeculationOptions& options);
/// Shares the target's embedding and output weights, where they are loaded on its device.
Result<Model> open_prediction_head(const Model& target, const SpeculationOptions& options);

}  // namespace keel::engine
