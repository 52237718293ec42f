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
  kUnsupported = 2,  ///< The device's `query` declined one of the case's ops.
};

struct CaseResult {
  std::string name;  ///< Such as "matmul/Q4_K/5x47x512/exact" or "contract/order/read-after-run/on-wait".
  Verdict verdict = Verdict::kPassed;
  std::string message;  ///< What went wrong, or what was declined.
};

struct CheckReport {
  std::vector<CaseResult> cases;

  std::size_t count(Verdict verdict) const noexcept;
  /// Returns a failure if any case failed, and names the first such case. It also fails if no case passed.
  Status status() const noexcept;
};

struct CheckOptions {
  /// Runs only the cases whose names contain this text.
  std::string filter;
  /// The names of more devices with which the device under test exchanges arrays and events. `cpu`, `hostile`
  /// and `reference` are always used.
  std::vector<std::string> peers;
  /// Runs the cases in a forked process, so that a backend that crashes, aborts or hangs fails one case and
  /// does not end the caller. This also enables the case that starves the process of memory. Forking is safe
  /// only if the caller has a single thread, and has not initialized any vendor's library.
  bool isolate = false;
  /// With `isolate`, a case fails if it takes longer than this.
  std::chrono::seconds time_limit{300};
  ProgressCallback progress;
  /// Leaves out the cases under "large/", which have the sizes of real models and take most of the time.
  bool quick = false;
};

/// Opens a new instance of the device under test on each call, because some cases need two.
using DeviceOpener = std::function<Result<Device>()>;

/// Tests a device against `reference` and against the device contract. Failed cases are recorded in the
/// report. The call itself fails if the device does not open, or if `progress` cancels it.
Result<CheckReport> check_device(const DeviceOpener& open, const CheckOptions& options = {}) noexcept;

}  // namespace keel
