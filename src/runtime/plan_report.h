#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cache/cache_layout.h"
#include "placement/cost_model.h"
#include "placement/device_list.h"
#include "plan/plan.h"

namespace keel::engine {

/// What creating a context or a generator would do, for people to read.
struct PlanReport {
  struct DeviceUse {
    std::string device;
    std::string layers;
    plan::Footprint bytes;
    std::uint64_t free = 0;
    std::size_t programs = 0;  ///< In one pass.
  };
  /// All that goes from one device to another for each token.
  struct Traffic {
    std::string from;
    std::string to;
    std::size_t count = 0;
    std::uint64_t bytes = 0;
  };
  /// The ops of one kind that leave one device for another.
  struct Fallbacks {
    std::string from;
    std::string to;
    Op op = Op::kInput;
    std::size_t count = 0;
    std::string first;  ///< The name of the first.
  };

  ContextOptions options;
  std::vector<DeviceUse> devices;  ///< The listed ones, the CPU if it takes declined ops, and the drafter's.
  std::uint64_t host_bytes = 0;
  std::vector<Traffic> traffic;
  std::vector<Fallbacks> fallbacks;
  std::optional<CostEstimate> estimate;  ///< Of a tensor split.
  std::int64_t pool_tokens = 0;          ///< What the running requests can have together.
  /// What the cache takes for prompts that no request is using, beyond the footprints of the devices.
  std::uint64_t extra_cache_bytes = 0;
  std::uint64_t streamed_bytes = 0;      ///< Of the experts that stay in the file.
  std::uint64_t expert_cache_bytes = 0;  ///< For those. It counts among the weights of the CPU.
};

struct ContextPlan;
std::vector<PlanReport::DeviceUse> report_devices(const DeviceList& list, const ContextPlan& plan);

/// Loads no weights. Fails as creating the context would if nothing fits.
Result<PlanReport> report_plan(const Model& model, const ContextOptions& options,
                               Paging paging = Paging::kReserved, const Rates& rates = {});

/// Only the context and the cost estimate, for a tensor split over ranks that need not exist.
Result<PlanReport> report_ranks(const Model& model, const ContextOptions& options, const Rates& rates,
                                std::size_t ranks, std::span<const float> wanted_shares);

}  // namespace keel::engine
