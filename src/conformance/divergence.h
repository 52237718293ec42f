#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "conformance/scenario.h"
#include "exec/tensor_store.h"
#include "keel/base/progress.h"

namespace keel::conformance {

/// An op whose result is not that of `reference`.
struct Divergence {
  Value value;
  /// Whether it is wrong by itself, or only in one program with the ops before it.
  bool alone = true;
  /// The largest difference in any row, as a part of that row's largest expected magnitude.
  double error = 0;
  double tolerance = 0;
  std::vector<Outcome> operands;  ///< What the op reads, or reads views of, as `reference` has it.
  Outcome expected;
  Outcome actual;
};

struct Comparison {
  std::size_t agreed = 0;    ///< Ops that are right by themselves.
  std::size_t declined = 0;  ///< Ops that the device does not run.
  double output_error = 0;   ///< Of the graph as a whole, if no op is wrong by itself.
  std::optional<Divergence> divergence;
  std::vector<Value> fallbacks;         ///< The ops that run on the CPU when the graph is planned.
  std::map<std::string, Bytes> states;  ///< After the run on `reference`, unless that was cut short.
};

/// Runs each op alone on the device, on the operands that `reference` computed, so that rounding does not
/// pile up and the first wrong op stands out. Then runs the graph as a whole, with the CPU for what the
/// device declines, and if that is off, looks for the op from which on it is.
///
/// `source` gives every parameter, or nothing for zeros. Every extent is at its capacity.
Result<Comparison> find_divergence(const Graph& graph, const exec::WeightSource& source, const Device& device,
                                   const ProgressCallback& progress = {});

}  // namespace keel::conformance
