#pragma once

#include "keel/engine/context.h"
#include "runtime/model_state.h"

// The models that draft for another. They run in this process alone, even under MPI. Unless the options name
// devices, they share one of the other model's, and with it its threads.

namespace keel::engine {

/// Fails if its vocabulary is not that of the target.
Result<Model> open_draft_model(const Model& target, const SpeculationOptions& options);
/// Shares the target's embedding and output weights, where they are loaded on its device.
Result<Model> open_prediction_head(const Model& target, const SpeculationOptions& options);
/// The size of the weights that the head so shares.
std::uint64_t shared_weight_bytes(const Model& target, const Model& head, const SpeculationOptions& options);

/// The most known tokens that one pass of a drafter reads. A long prompt then holds the answers up only a
/// little at a time.
inline constexpr std::int32_t kCatchUpTokens = 128;
/// The context of a drafter, given the options in effect for its target.
ContextOptions context_of_drafter(const Model& drafter, const ContextOptions& target);

}  // namespace keel::engine
