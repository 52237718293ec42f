#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "placement/device_list.h"
#include "plan/plan.h"

namespace keel::engine {

struct ContextPlan;

/// Where a model is now, for people to watch. Any thread may read it at any time, even during a recovery.
class Residency {
 public:
  struct Use {
    std::string device;
    DeviceInfo info;
    std::string layers;
    plan::Footprint bytes;
    bool is_lost = false;
  };

  std::vector<Use> uses() const;
  /// Takes the plan that has just been loaded. A lost device that is no longer in it stays listed.
  void set(const DeviceList& list, const ContextPlan& plan);
  void mark_lost(const DeviceInfo& device);

 private:
  mutable std::mutex mutex_;
  std::vector<Use> uses_;
};

}  // namespace keel::engine
