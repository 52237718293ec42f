#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "placement/device_list.h"
#include "plan/budget.h"
#include "plan/team_plan.h"

// Who takes part in a split of every layer, and with what share. In a job, those that look at memory are
// collectives.

namespace keel::engine {

/// `count` of them, or none if none is above 0.
Result<std::vector<double>> given_shares(std::size_t count, std::span<const float> shares);
/// One for each listed device, or for each rank of a job.
Result<std::vector<double>> given_shares(const DeviceList& list, std::span<const float> shares);

enum class Measure : std::uint8_t {
  kCapacity,  ///< The same from run to run, and so are the logits.
  kFreeMemory,
};
/// Devices that draw on one pool have equal parts of it.
Result<std::vector<double>> shares_by_memory(const DeviceList& list, Measure measure);

/// The ranks of this process. In one process, a device without a share is no rank, and leaves `shares`.
std::vector<plan::LocalRank> assign_ranks(const DeviceList& list, std::vector<double>& shares);

/// What any rank of the job lacks, the same on all. The ranks of one machine share its memory.
Result<std::vector<plan::Shortage>> find_job_shortages(const DeviceList& list,
                                                       std::span<const plan::Footprint> needs,
                                                       std::uint64_t host_bytes);

/// The failure for a list of shares that is longer than the list of devices.
Status too_many_shares(std::size_t shares, std::size_t devices);

}  // namespace keel::engine
