#pragma once

#include <vector>

#include "keel/engine/context.h"
#include "keel/graph/graph.h"
#include "runtime/model_state.h"

namespace keel::engine {

/// A context, and where it would go.
struct ContextPlan {
  ContextOptions options;  ///< With the length settled, and no capacity larger than can be used.
  /// The first takes one token, and the last a full pass. Work follows the live sizes, so nothing is
  /// gained by capacities in between.
  std::vector<Graph> graphs;
  Proposal proposal;
};

/// The options and the graphs for one length, and no proposal.
Result<ContextPlan> outline_context(const ModelState& model, ContextOptions options, std::int32_t length);

/// Checks the options against the model and the memory that is free. The result fits. Moves no weights.
Result<ContextPlan> plan_context(ModelState& model, const ContextOptions& options);

}  // namespace keel::engine
