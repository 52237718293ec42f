#pragma once

#include <span>
#include <vector>

#include "conformance/scenario.h"
#include "exec/tensor_store.h"
#include "plan/assign.h"

namespace keel::conformance {

/// Where a graph runs. As for plan::Planner, the last `spare` devices take only what the others decline.
struct Mix {
  std::vector<Device> devices;
  std::size_t spare = 0;
  std::vector<plan::Stage> stages;
};

struct MixedRun {
  std::vector<Outcome> outcomes;  ///< As `run_scenario` gives them.
  std::vector<plan::Fallback> fallbacks;
};

/// Plans a graph over several devices and runs it once, as a model is run. `source` gives every parameter.
Result<MixedRun> run_mixed(const Graph& graph, std::span<const std::int64_t> live,
                           const exec::WeightSource& source, const Mix& mix);

}  // namespace keel::conformance
