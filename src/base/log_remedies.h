#pragma once

#include "keel/base/status.h"

namespace keel {

/// Returns the failure with a front end's remedy for its cause, or unchanged if there is none.
using AddRemedy = Status (*)(const Status& failure) noexcept;

/// Makes `log_failure` pass each failure through `add_remedy`. Null restores the default, which adds nothing.
void set_log_remedies(AddRemedy add_remedy) noexcept;

}  // namespace keel
