#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "device/link.h"
#include "exec/tensor_store.h"
#include "plan/plan.h"

namespace keel::exec {

/// A step with what it needs on its device.
struct BoundStep {
  plan::Step step;
  Tensor tensor;  ///< What is moved, or a program's workspace.
  Program program;
  std::optional<std::size_t> group;  ///< Of its device's arena.
  /// For each lane, if the value does not go through the host.
  std::vector<std::shared_ptr<backend::Link>> links;
  Tensor addend;  ///< Of a kInput with a link: this rank's part of the sum that it writes.
};

/// A schedule, ready to be queued.
struct BoundSchedule {
  std::vector<BoundStep> steps;
  std::size_t input_count = 0;
  std::size_t output_count = 0;
  /// The devices at work, in the order of their last steps.
  std::vector<std::size_t> devices;
};

/// Allocates the arenas and compiles every part of every schedule.
Result<std::vector<BoundSchedule>> bind_plan(const plan::Plan& plan, std::span<const Device> devices,
                                             const TensorStore& loaded, const TensorStore& state);

}  // namespace keel::exec
