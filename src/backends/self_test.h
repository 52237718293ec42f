#pragma once

#include "keel/device/backend.h"

namespace keel {

/// Runs the kernels of a small layer on both devices, for one token, for a batch and for a prompt, and
/// compares the results.
Status self_test(const Device& card, const Device& judge);

/// If a listed GPU is automatic, lets it stay so only if it passes the self-test, with `judge` on one thread.
/// The verdict is cached on disk, for this GPU, its driver's version and Keel's.
Status vet(DeviceInfo& gpu, const backend::Driver& driver, const backend::Driver& judge);

}  // namespace keel
