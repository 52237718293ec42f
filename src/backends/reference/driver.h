#pragma once

#include "keel/device/backend.h"

namespace keel::reference {

/// A plain, slow, double-precision device: the oracle for all others.
const backend::Driver& driver();

}  // namespace keel::reference
