#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "keel/base/progress.h"
#include "keel/device/device.h"

// The conformance suite behind `keel check`.

namespace keel {

enum class Verdict : std::uint8_t {
  kPassed = 0,
  kFailed = 1,
  kUnsupported = 2,  ///< The device declined an op of the case when it was asked.
};

struct CaseResult {
  std::string name;  ///< Such as "matmul/Q4_K/5x47x512/exact" or "contract/order/read-after-run/on-wait".
  Verdict verdict = Verdict::kPassed;
  std::string message;  ///< What went wrong, or what was declined.
};

struct CheckReport {
  std::vector<CaseResult> cases;

  std::size_t count(Verdict verdict) const noexcept;
  /// Fails, naming the first failed case, if any failed or none passed.
  Status status() const noexcept;
};

struct CheckOptions {
  /// Runs only the cases whose names contain this text.
  std::string filter;
  /// Devices to exchange arrays and events with, besides `cpu`, `hostile` and `reference`.
  std::vector<std::string> peers;
  /// Runs the cases in a forked process, so that a backend that crashes, aborts or hangs fails one case
  /// and does not end the caller. It also allows the case that starves the process of memory. The
  /// caller must have only one thread, and must not have started any vendor's library.
  bool isolate = false;
  /// With `isolate`, a case that takes longer fails.
  std::chrono::seconds time_limit{300};
  ProgressCallback progress;
};

/// Opens the device under test anew on each call; some cases need two.
using DeviceOpener = std::function<Result<Device>()>;

/// Tests a device against `reference` and against the contract. A failed case is part of the report;
/// the call itself fails if the device does not open, or if it is cancelled.
Result<CheckReport> check_device(const DeviceOpener& open, const CheckOptions& options = {}) noexcept;

}  // namespace keel
