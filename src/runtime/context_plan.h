#pragma once

#include <vector>

#include "cache/cache_layout.h"
#include "keel/engine/context.h"
#include "runtime/model_state.h"

namespace keel::engine {

/// A context, and where it would go.
struct ContextPlan {
  CacheLayout layout;  ///< Its options have the length settled, and no capacity larger than can be used.
  models::ForwardPass pass;  ///< Of a full micro-batch.
  /// The first takes one token, and the last a full micro-batch. Work follows the live sizes, so nothing is
  /// gained by capacities in between.
  std::vector<Graph> graphs;
  Proposal proposal;
};

/// The layout with the least pools for one length, and its graphs. It has no proposal.
Result<ContextPlan> outline_context(const models::Model& model, ContextOptions options, Paging paging,
                                    std::int32_t length);

/// Checks the options against the model and the memory that is free, and sizes the pools. The result fits.
/// Moves no weights.
Result<ContextPlan> plan_context(ModelState& model, const ContextOptions& options, Paging paging);

/// The devices that are short of memory, for a message.
std::string name_devices(const DeviceList& list, const plan::Shortage& shortage);
/// Fails if the model cannot compute so many positions, and warns if it was not trained for them.
Status check_trained_length(const ModelState& model, std::int32_t length);

/// What a server keeps of finished conversations unless it is told otherwise: 8 GiB, or less for a model
/// whose cache is small.
Result<std::uint64_t> usual_cache_bytes(const Model& model, const ContextOptions& options);

}  // namespace keel::engine
