#pragma once

#include "keel/device/backend.h"

namespace keel::opencl {

/// Every OpenCL 1.2 device of every platform. docs/opencl.md lists the options.
const backend::Driver& driver();

}  // namespace keel::opencl
