#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "keel/base/status.h"

// Ways to give each of a chain of stages a device. Every device gets one run of stages, or none.

namespace keel::plan {

/// Runs in the devices' order, as long as their shares, of which at least one is above 0.
std::vector<std::size_t> split_by_shares(std::size_t stages, std::span<const float> shares);

/// Says whether the devices in `settled` have room when the stages are split this way.
using FitTest =
    std::function<Result<bool>(std::span<const std::size_t> split, std::span<const std::size_t> settled)>;

/// Gives each device in `order` as many as fit of the last stages that are left. The last device takes
/// the rest, whether they fit or not. The one before it takes fewer if that makes room for the rest, as when
/// it expands weights in the memory that both share.
Result<std::vector<std::size_t>> split_by_filling(std::size_t stages, std::span<const std::size_t> order,
                                                  const FitTest& fits);

/// Positions in `speeds`, fastest first. Near ties keep their order, so that noise does not change a plan.
std::vector<std::size_t> fastest_first(std::span<const double> speeds);

}  // namespace keel::plan
