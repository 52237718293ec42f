#pragma once

#include "keel/device/device.h"

namespace keel::cuda {

/// Runs the kernels of a small layer on both devices, for one token and for many, and compares the results.
Status self_test(const keel::Device& card, const keel::Device& judge);

}  // namespace keel::cuda
