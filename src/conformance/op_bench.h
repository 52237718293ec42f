#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "keel/base/progress.h"
#include "keel/device/device.h"

namespace keel::conformance {

struct OpTiming {
  std::string name;
  double seconds = 0;     ///< The best run, from queueing to the end of the wait. 0 if the op is declined.
  double bytes = 0;       ///< Canonical bytes that must be read or written.
  double operations = 0;  ///< Multiplications and additions, in matmul and attention.
};

/// The highest rate that was measured, and on what.
struct Ceiling {
  double per_second = 0;
  std::string source;
};

struct OpBench {
  std::vector<OpTiming> timings;
  Ceiling bandwidth;
  Ceiling arithmetic;

  /// The least time that each ceiling allows.
  double memory_seconds(const OpTiming& op) const { return op.bytes / bandwidth.per_second; }
  double arithmetic_seconds(const OpTiming& op) const {
    return op.operations > 0 ? op.operations / arithmetic.per_second : 0;
  }
};

/// Times the ops whose names contain `filter`. The ceilings are the best rates among those, a large copy, a
/// streaming F32 matmul and large matmuls of three types.
Result<OpBench> bench_ops(const Device& device, std::string_view filter,
                          const ProgressCallback& progress = {});

}  // namespace keel::conformance
