#pragma once

#include <cstdint>

#include "keel/device/device.h"

namespace keel::test {

enum class Fault : std::uint8_t {
  kNone,
  kOnlyF32MatMul,  ///< No fault: it declines everything else.
  // The faults that tensor runtimes keep shipping.
  kCopyOvertakesRun,
  kCopyDoesNotWait,
  kViewLosesState,
  kMappedSkipsTransform,
  kTransformLeaks,
  kAbortsWithoutMemory,
  // Others.
  kTransformsTwice,
  kReadsPastSource,
  kRefusesClaimedOp,
  kHangs,
  kWrongRope,
  kWrongFusedGate,       ///< `gated` is right only in a program of its own.
  kWrongRecurrentState,  ///< The output of `gated_delta_rule` is right, but not its second result.
};

/// A sound backend, but for one fault. It defers its work, and transforms weights by flipping their bits.
Result<Device> open_broken(Fault fault);

}  // namespace keel::test
