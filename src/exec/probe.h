#pragma once

#include "keel/device/device.h"

namespace keel::exec {

/// Multiply-adds per second in a short matmul with weights of this type, transfers included. Takes some
/// milliseconds beyond compiling, and frees what it allocates. 0 if the device declines it or has no room.
Result<double> probe_speed(const Device& device, DType weight_type);

}  // namespace keel::exec
