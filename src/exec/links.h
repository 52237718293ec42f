#pragma once

#include <span>
#include <vector>

#include "comm/local_group.h"
#include "exec/binding.h"
#include "plan/team_plan.h"

// Takes the host out of transfers and sums, where the devices can do without it.

namespace keel::exec {

/// Gives each kSend and its kReceive a channel for each lane, if their devices have one.
Status link_transfers(const plan::Plan& plan, std::span<const Device> devices,
                      std::span<BoundSchedule> schedules);

/// The exchanges that a rank's device does by itself.
struct DeviceSums {
  std::shared_ptr<backend::Link> link;
  std::vector<bool> exchanges;  ///< The same in every graph.
};

/// One for each rank of the group.
Result<std::vector<DeviceSums>> open_device_sums(std::span<const plan::RankPlan> ranks,
                                                 std::span<const Device> devices, comm::LocalGroup& group);

/// Turns the read, the pause and the write of each of those exchanges into one step.
void link_sums(const DeviceSums& sums, BoundSchedule& schedule);

}  // namespace keel::exec
