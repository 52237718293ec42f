#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "keel/device/device_types.h"
#include "os/affinity.h"

namespace keel::engine {

/// Gives a `cpu` device part number `part` of `parts` of the cores that it would have had, and a thread for
/// each unless `threads` is above 0. A device that names its `cpus` or `threads` keeps them. It avoids those
/// that are `taken`, unless all are.
Result<DeviceSpec> with_part_of_the_cores(DeviceSpec spec, std::size_t part, std::size_t parts, int threads,
                                          const CpuSet& taken = {});

/// For devices that work at once: the `cpu` devices of one NUMA node, or of none, get separate cores. One
/// whose share is 0 is left out.
Result<std::vector<DeviceSpec>> with_separate_cores(std::vector<DeviceSpec> specs,
                                                    std::span<const float> shares, int threads);

}  // namespace keel::engine
