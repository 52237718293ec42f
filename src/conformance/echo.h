#pragma once

#include "conformance/rig.h"

namespace keel::conformance {

/// Slow work to queue other commands behind: a program whose output is exactly its input. It is made of
/// products with the identity or, if the device declines those, of the first simpler op that it takes.
struct Echo {
  static constexpr TensorType kType{DType::kF32, {48, 160}};

  /// The input starts as pattern 0, and the output as zeros.
  static Result<Echo> create(Rig& rig);
  /// Values that every device computes with exactly. Two patterns differ in every value.
  static Result<HostBuffer> pattern(int number);
  static Status expect_pattern(std::span<const std::byte> actual, int number, std::string_view what);

  Event run(Queue& queue, Queue::Events after = {}) const { return queue.run(program, workspace, {}, after); }

  Tensor input;
  Tensor output;
  Tensor workspace;
  Program program;
};

}  // namespace keel::conformance
