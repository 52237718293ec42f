#pragma once

#include "runtime/context_plan.h"

namespace keel::engine {

/// Plans the passes of an Embedder. Of the options, `length` is that of the longest text, or 0 for the
/// model's. `pass_tokens` is the most slots that a pass can have. The result fits.
Result<ContextPlan> plan_packed_passes(ModelState& model, ContextOptions options);

}  // namespace keel::engine
