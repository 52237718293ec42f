#pragma once

#include "keel/base/status.h"

namespace keel::cli {

/// Adds to a failure of the library the flag that remedies its cause. Other failures are returned unchanged.
Status with_flag(const Status& failure) noexcept;

}  // namespace keel::cli
