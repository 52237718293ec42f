#pragma once

#include <memory>

#include "runtime/runtime.h"

namespace keel::engine {

/// How often one call recovers before it gives up, lest it follow a worker that fails on every start.
inline constexpr int kMaxRecoveries = 3;

/// As `Runtime::create`, but first deals with lost devices, as `ModelOptions::recover` describes. It locks
/// the model's placement. After a failure the model still lists every device, for the next attempt.
/// If `shortest` is not 0, a context that no longer fits may shrink to that length.
Result<std::unique_ptr<Runtime>> create_recovering(ModelState& model, const ContextOptions& options,
                                                   Paging paging, const ProgressCallback& progress,
                                                   std::int32_t shortest = 0);

}  // namespace keel::engine
