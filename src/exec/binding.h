#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "exec/tensor_store.h"
#include "plan/plan.h"

namespace keel::exec {

/// A step with what it needs on its device.
struct BoundStep {
  plan::Step step;
  Tensor tensor;  ///< What is moved, or a program's workspace.
  Program program;
};

/// A schedule, ready to be queued.
struct BoundSchedule {
  std::vector<BoundStep> steps;
  std::size_t input_count = 0;
  std::size_t output_count = 0;
};

/// Allocates the arenas and compiles every part of every schedule.
Result<std::vector<BoundSchedule>> bind_plan(const plan::Plan& plan, std::span<const Device> devices,
                                             const TensorStore& weights, const TensorStore& state);

}  // namespace keel::exec
