#include "runtime/residency.h"

#include <algorithm>

#include "runtime/plan_report.h"

namespace keel::engine {
namespace {

bool is_same_device(const DeviceInfo& a, const DeviceInfo& b) {
  return a.name == b.name && a.address == b.address;
}

}  // namespace

std::vector<Residency::Use> Residency::uses() const {
  const std::lock_guard lock(mutex_);
  return uses_;
}

void Residency::set(const DeviceList& list, const ContextPlan& plan) {
  std::vector<Use> uses;
  // Only the last device can be left out of these.
  for (const PlanReport::DeviceUse& use : report_devices(list, plan))
    uses.push_back({use.device, list.devices[uses.size()].info(), use.layers, use.bytes});
  const std::lock_guard lock(mutex_);
  for (const Use& old : uses_) {
    if (old.is_lost &&
        std::ranges::none_of(uses, [&](const Use& use) { return is_same_device(use.info, old.info); }))
      uses.push_back({.device = old.device, .info = old.info, .is_lost = true});
  }
  uses_ = std::move(uses);
}

void Residency::mark_lost(const DeviceInfo& device) {
  const std::lock_guard lock(mutex_);
  for (Use& use : uses_) use.is_lost = use.is_lost || is_same_device(use.info, device);
}

}  // namespace keel::engine
